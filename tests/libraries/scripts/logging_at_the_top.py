import logging

logging.basicConfig(filename="run.log", level=logging.INFO, format="%(levelname)s %(message)s")
log = logging.getLogger("experiment")


def main():
    log.info("accuracy %.2f", 0.9)
    return log.getEffectiveLevel()


if __name__ == "__main__":
    print(main())
