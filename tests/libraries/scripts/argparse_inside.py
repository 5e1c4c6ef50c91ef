import argparse
import json
import random
import sys
from pathlib import Path


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, default=Path("run"))
    return parser.prog, parser.parse_args()


def main():
    program, args = parse_args()
    random.seed(args.seed)
    args.out.mkdir()
    json.dump(vars(args), open(args.out / "args.json", "w"), default=str)
    (args.out / "command.txt").write_text(" ".join(sys.argv))
    (args.out / "source.py").write_text(Path(__file__).read_text())
    return program, args, random.random()


if __name__ == "__main__":
    print(main())
