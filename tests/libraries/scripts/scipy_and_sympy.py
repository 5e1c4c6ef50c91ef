import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.interpolate import interp1d
from scipy.optimize import differential_evolution

y, k = sp.symbols("y k")
slope = sp.lambdify((y, k), -k * sp.sin(y), "numpy")
observed = interp1d([0, 1, 2], [1.0, 0.6, 0.37])


def misfit(rate):
    solution = solve_ivp(lambda t, y: slope(y, rate[0]), (0, 2), [1.0], t_eval=[1, 2])
    return np.square(solution.y[0] - observed(solution.t)).sum()


def main():
    best = differential_evolution(
        misfit, [(0, 2)], maxiter=2, popsize=5, rng=13, workers=2, updating="deferred"
    )
    return best.x, sp.diff(k * y**2, y)


if __name__ == "__main__":
    print(main())
