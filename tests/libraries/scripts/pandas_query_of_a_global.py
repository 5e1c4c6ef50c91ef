import pandas as pd

MIN_AGE = 30


def main():
    people = pd.DataFrame({"age": [25, 35, 45], "income": [1, 2, 3]})
    return people.query("age > @MIN_AGE").income.sum()


if __name__ == "__main__":
    print(main())
