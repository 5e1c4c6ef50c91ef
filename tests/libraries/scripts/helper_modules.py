from lab import models
from lab.paths import RESULTS


def main():
    RESULTS.mkdir()
    (RESULTS / "threads.txt").write_text(str(models.threads()))
    return models.threads(), models.fit()


if __name__ == "__main__":
    print(main())
