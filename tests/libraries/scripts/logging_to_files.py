import csv
import gzip
import logging
import sys
from logging.handlers import MemoryHandler

from tqdm import tqdm, trange

log = logging.getLogger(__name__)
files = {}


class Tee:
    def __init__(self, path):
        self.file, self.stream = open(path, "w"), sys.stdout

    def write(self, text):
        self.file.write(text)
        return self.stream.write(text)

    def flush(self):
        self.stream.flush()


def main():
    logging.basicConfig(filename="run.log", level=logging.INFO, format="%(name)s %(funcName)s %(message)s")
    log.addHandler(MemoryHandler(100, target=logging.FileHandler("buffered.log")))
    sys.stdout = Tee("stdout.txt")
    files["metrics"] = open("metrics.csv", "w")
    writer = csv.writer(files["metrics"])
    for epoch in trange(3):
        writer.writerow([epoch, sum(tqdm(range(epoch + 2), leave=False))])
        log.info("epoch %d", epoch)
        print("finished", epoch)
    with gzip.GzipFile("notes.gz", "w", mtime=0) as notes:
        notes.write(b"done")
    return log.name


if __name__ == "__main__":
    print(main())
