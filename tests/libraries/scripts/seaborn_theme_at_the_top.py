import matplotlib.pyplot as plt
import seaborn as sns

sns.set_theme(style="darkgrid")
plt.rcParams["figure.figsize"] = (2, 2)


def main():
    sns.lineplot(x=[1, 2, 3], y=[2, 1, 3])
    plt.savefig("line.png", dpi=50)
    return plt.gcf().get_size_inches()


if __name__ == "__main__":
    print(main())
