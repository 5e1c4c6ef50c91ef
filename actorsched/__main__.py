import gc
import sys


def main() -> None:
    gc.disable()  # Loading makes no garbage, and searching for some takes a twentieth of a quick command.
    from actorsched.cli import main as cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    if not sys.flags.safe_path:  # A user's files in the current folder must not stand in for our imports.
        del sys.path[0]
    main()
