"""The matrix arithmetic of the sampler's graph, with exact gradients, as Numba loops.

Batched linear algebra is slow to compile, and slow to run on small blocks, so the loops are
written out with the groups innermost. `f_back` takes gradients d_* for the outputs of `f` and
returns those for its inputs. W is the inverse root of the covariance of u_i.
"""

import numpy as np

from bayesstrata.core import jit
from bayesstrata.core.arrays import Array

type Arrays = tuple[Array, ...]
_kernel = jit.cached(error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


@_kernel
def roots(sd: Array, partial: Array) -> Arrays:
    """W and the root, from the partial correlations row by row, or from none if it is diagonal."""
    q = len(sd)
    W, root = np.zeros((q, q)), np.zeros((q, q))
    for a in range(q):
        W[a, a], root[a, a] = 1.0, sd[a]
        for k in range(a if len(partial) else 0):
            r = partial[a * (a - 1) // 2 + k]
            root[a, k] = root[a, a] * r
            root[a, a] *= np.sqrt((1 - r) * (1 + r))
            for b in range(k + 1):
                W[a, b] -= root[a, k] * W[k, b]
        for b in range(a + 1):
            W[a, b] /= root[a, a]
    return W, root


@_kernel
def roots_back(d_W: Array, W: Array, root: Array, sd: Array, partial: Array) -> Arrays:
    q = len(sd)
    d_sd, d_partial, row = np.zeros(q), np.zeros(len(partial)), np.zeros(q)
    for a in range(q):
        # Row a of the gradient for the root, -W' d_W W', is -W row.
        for b in range(a + 1):
            row[b] = 0.0
            for k in range(a, q):
                row[b] += W[k, a] * d_W[k, b]
        later, unexplained = 0.0, root[a, a]
        for k in range(a, -1 if len(partial) else a - 1, -1):
            d_root = 0.0
            for b in range(k + 1):
                d_root -= W[k, b] * row[b]
            if k < a:
                r = partial[a * (a - 1) // 2 + k]
                share = (1 - r) * (1 + r)
                unexplained /= np.sqrt(share)
                d_partial[a * (a - 1) // 2 + k] = d_root * unexplained - later * r / share
            later += d_root * root[a, k]
        d_sd[a] = later / sd[a]
    return d_sd, d_partial


@_kernel
def squares(W: Array, x: Array, factor: Array, belief: Array) -> Arrays:
    """The squared length of (W u_i, belief (mu, -1)), of each factor_i x_i, and those vectors."""
    (rows, G), q, p = x.shape, len(W), len(belief)
    between, within = 0.0, np.zeros(G)
    v, gap, residuals = np.zeros((q, G)), np.zeros(p), np.zeros((p + 1, G))
    for a in range(q):
        for k in range(a + 1):
            for g in range(G):
                v[a, g] += W[a, k] * x[k, g]
        for g in range(G):
            between += v[a, g] * v[a, g]
    for a in range(p):
        for k in range(p + 1):
            gap[a] += belief[a, k] * x[q + k, 0]
        between += gap[a] * gap[a]
    for a in range(p + 1):
        for k in range(rows):
            for g in range(G):
                residuals[a, g] += factor[a, k, g] * x[k, g]
        for g in range(G):
            within[g] += residuals[a, g] * residuals[a, g]
    return np.array(between), within, v, gap, residuals


@_kernel
def squares_back(
    d_between: Array,
    d_within: Array,
    v: Array,
    gap: Array,
    residuals: Array,
    W: Array,
    x: Array,
    factor: Array,
    belief: Array,
) -> Arrays:
    (rows, G), q, p = x.shape, len(W), len(belief)
    d_W, d_x, twice = np.zeros((q, q)), np.zeros((rows, G)), 2 * d_between.item()
    for a in range(q):
        for k in range(a + 1):
            total, entry = 0.0, twice * W[a, k]
            for g in range(G):
                total += v[a, g] * x[k, g]
                d_x[k, g] += entry * v[a, g]
            d_W[a, k] = twice * total
    for a in range(p):
        for k in range(p + 1):
            d_x[q + k, 0] += twice * gap[a] * belief[a, k]
    for a in range(p + 1):
        for k in range(rows):
            for g in range(G):
                d_x[k, g] += 2 * d_within[g] * residuals[a, g] * factor[a, k, g]
    return d_W, d_x


@_kernel
def _eliminate(C: Array) -> float:
    """The first columns of Cholesky factors, in place in C[row, column, group]; sum log pivots."""
    rows, columns, G = C.shape
    log_determinant, product, inverse = 0.0, 1.0, np.zeros(G)
    for j in range(columns):
        for k in range(j):
            for a in range(j, rows):
                for g in range(G):
                    C[a, j, g] -= C[a, k, g] * C[j, k, g]
        for g in range(G):
            inverse[g] = 1 / np.sqrt(C[j, j, g])
        for a in range(j, rows):
            for g in range(G):
                C[a, j, g] *= inverse[g]
        for g in range(G):
            product *= C[j, j, g]
            if not 1e-100 < product < 1e100:  # a logarithm for every pivot would be slow
                log_determinant, product = log_determinant + np.log(product), 1.0
    return log_determinant + np.log(product)


@_kernel
def _eliminate_back(C: Array, d_C: Array, d_log_determinant: float) -> None:
    """Turn the gradient for the factors into that for the matrices, in place."""
    rows, columns, G = C.shape
    inverse = np.zeros(G)
    for j in range(columns - 1, -1, -1):
        for g in range(G):
            inverse[g] = 1 / C[j, j, g]
        for a in range(j + 1, rows):
            for g in range(G):
                d_C[a, j, g] *= inverse[g]
            for g in range(G):
                d_C[j, j, g] -= d_C[a, j, g] * C[a, j, g]
        for g in range(G):
            d_C[j, j, g] = (d_C[j, j, g] + d_log_determinant * inverse[g]) * inverse[g] / 2
        for k in range(j):
            for a in range(j, rows):
                for g in range(G):
                    d_C[a, k, g] -= d_C[a, j, g] * C[j, k, g]
                for g in range(G):
                    d_C[j, k, g] -= d_C[a, j, g] * C[a, k, g]


@_kernel
def _substitute(C: Array, x: Array) -> None:
    """Solve C' x = z in place. x[row, group] holds z, and below it the rows already known."""
    rows, columns, G = C.shape
    for k in range(columns - 1, -1, -1):
        for a in range(k + 1, rows):
            for g in range(G):
                x[k, g] -= C[a, k, g] * x[a, g]
        for g in range(G):
            x[k, g] /= C[k, k, g]


@_kernel
def _substitute_back(C: Array, x: Array, d_x: Array) -> Array:
    """Turn the gradient for x into that for z, in place, and return that for C."""
    rows, columns, G = C.shape
    d_C = np.zeros((rows, columns, G))
    for k in range(columns):
        for g in range(G):
            d_x[k, g] /= C[k, k, g]
        for a in range(k + 1, rows):
            for g in range(G):
                d_x[a, g] -= C[a, k, g] * d_x[k, g]
        for a in range(k, rows):
            for g in range(G):
                d_C[a, k, g] = -x[a, g] * d_x[k, g]
    return d_C


@_kernel
def place(
    W: Array, weight: Array, z_u: Array, z_mu: Array, products: Array, prior: Array
) -> Arrays:
    """The columns x_i that z stands for, the log Jacobian, and the factors C and D."""
    q, G = z_u.shape
    p = len(z_mu)
    rows = q + p + 1
    C = np.zeros((rows, q, G))
    for k in range(q):
        for a in range(k, rows):
            precision = 0.0
            for b in range(a, q):
                precision += W[b, a] * W[b, k]
            for g in range(G):
                C[a, k, g] = weight[g] * products[a, k, g] + precision
    log_determinant = _eliminate(C)

    # What is left of the equations for mu once every u_i is eliminated.
    D = np.zeros((p + 1, p, 1))
    for b in range(p):
        for a in range(b, p + 1):
            total = prior[a, b]
            for g in range(G):
                total += weight[g] * products[q + a, q + b, g]
            for k in range(q):
                for g in range(G):
                    total -= C[q + a, k, g] * C[q + b, k, g]
            D[a, b, 0] = total
    log_determinant += _eliminate(D)

    top, x = np.zeros((p + 1, 1)), np.zeros((rows, G))
    for a in range(p + 1):
        top[a, 0] = z_mu[a] if a < p else -1.0
    _substitute(D, top)
    for a in range(rows):
        for g in range(G):
            x[a, g] = z_u[a, g] if a < q else top[a - q, 0]
    _substitute(C, x)
    return x, np.array(-log_determinant), C, D


@_kernel
def place_back(
    d_placed: Array, d_log_jacobian: Array, x: Array, C: Array, D: Array, W: Array, products: Array
) -> Arrays:
    rows, q, G = C.shape
    p = rows - q - 1
    d_x, top, d_top = np.zeros((rows, G)), np.zeros((p + 1, 1)), np.zeros((p + 1, 1))
    for a in range(rows):
        for g in range(G):
            d_x[a, g] = d_placed[a, g]
    d_C = _substitute_back(C, x, d_x)
    for a in range(p + 1):
        top[a, 0] = x[q + a, 0]
        for g in range(G):
            d_top[a, 0] += d_x[q + a, g]
    d_D = _substitute_back(D, top, d_top)
    _eliminate_back(D, d_D, -d_log_jacobian.item())

    d_W, d_weight, d_z_mu = np.zeros((q, q)), np.zeros(G), np.zeros(p)
    for b in range(p):
        d_z_mu[b] = d_top[b, 0]
        for a in range(b, p + 1):
            d_total = d_D[a, b, 0]
            for g in range(G):
                d_weight[g] += d_total * products[q + a, q + b, g]
            for k in range(q):
                for g in range(G):
                    d_C[q + a, k, g] -= d_total * C[q + b, k, g]
                for g in range(G):
                    d_C[q + b, k, g] -= d_total * C[q + a, k, g]
    _eliminate_back(C, d_C, -d_log_jacobian.item())
    for k in range(q):
        for a in range(k, rows):
            total = 0.0
            for g in range(G):
                d_weight[g] += d_C[a, k, g] * products[a, k, g]
                total += d_C[a, k, g]
            for b in range(a, q):
                d_W[b, a] += total * W[b, k]
                d_W[b, k] += total * W[b, a]
    return d_W, d_weight, d_x[:q], d_z_mu
