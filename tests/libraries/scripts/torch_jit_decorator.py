import torch


@torch.jit.script
def fused_gelu(x):
    return x * 0.5 * (1.0 + torch.erf(x / 1.41421))


def main():
    return fused_gelu(torch.linspace(-1, 1, 5)).tolist()


if __name__ == "__main__":
    print(main())
