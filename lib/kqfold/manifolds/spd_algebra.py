"""Closed forms for 3 x 3 matrices, as formulas for `lanes`: no branches and no iteration.

A symmetric matrix is the list (xx, yy, zz, xy, xz, yz); any other is a list of three rows.
"""

from kqfold.manifolds.lanes import Number, Numbers, polynomial

PAIRS = (0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)
ENTRIES = [[0, 3, 4], [3, 1, 5], [4, 5, 2]]  # where each entry of the matrix is in the list
TINY = 1e-30
ROOT_FIT = 1.7330, 0.3173, -0.0509  # the largest root of t^3 - 3t = 2r on [0, 1], to 0.001


def dot(a: Numbers, b: Numbers) -> Number:
    """The inner product. None stands for a zero of a triangular matrix, and costs nothing."""
    first, *rest = (x * y for x, y in zip(a, b, strict=True) if x is not None and y is not None)
    return sum(rest, first)


def scale(x: Number, a: Numbers) -> Numbers:
    """x a, entry by entry."""
    return [x * entry for entry in a]


def subtract(a: Numbers, b: Numbers) -> Numbers:
    """a - b, entry by entry."""
    return [x - y for x, y in zip(a, b, strict=True)]


def hadamard(a: Numbers, b: Numbers) -> Numbers:
    """a b, entry by entry."""
    return [x * y for x, y in zip(a, b, strict=True)]


def rows(s: Numbers) -> Numbers:
    """A symmetric matrix as three rows."""
    return [[s[entry] for entry in row] for row in ENTRIES]


def transpose(m: Numbers) -> Numbers:
    """M'."""
    return list(zip(*m, strict=True))


def apply(m: Numbers, v: Numbers) -> Numbers:
    """M v."""
    return [dot(row, v) for row in m]


def product(m: Numbers, n: Numbers) -> Numbers:
    """M N."""
    return [apply(transpose(n), row) for row in m]


def congruence(m: Numbers, s: Numbers) -> Numbers:
    """M S M'."""
    left = product(m, rows(s))
    return [dot(left[i], m[j]) for i, j in PAIRS]


def compose(m: Numbers, d: Numbers) -> Numbers:
    """M diag(d) M'."""
    left = [hadamard(row, d) for row in m]
    return [dot(left[i], m[j]) for i, j in PAIRS]


def cholesky(s: Numbers) -> tuple[Numbers, Numbers]:
    """The lower triangular L with L L' = S, and its inverse."""
    l00 = s[0].sqrt()
    i00 = 1 / l00
    l10, l20 = s[3] * i00, s[4] * i00
    l11 = (s[1] - l10 * l10).sqrt()
    i11 = 1 / l11
    l21 = (s[5] - l20 * l10) * i11
    l22 = (s[2] - l20 * l20 - l21 * l21).sqrt()
    i22, i10 = 1 / l22, -l10 * i00 * i11
    return (
        [[l00, None, None], [l10, l11, None], [l20, l21, l22]],
        [[i00, None, None], [i10, i11, None], [-(l20 * i00 + l21 * i10) * i22, -l21 * i11 * i22, i22]],
    )


def adjugate(s: Numbers) -> Numbers:
    """det(S) S^-1, of a symmetric matrix."""
    xx, yy, zz, xy, xz, yz = s
    diagonal = [yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy]
    return [*diagonal, xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz]


def determinant(s: Numbers) -> Number:
    """det(S), of a symmetric matrix."""
    return dot(rows(s)[0], rows(adjugate(s))[0])


def inverse(s: Numbers) -> Numbers:
    """S^-1, of a symmetric matrix."""
    return scale(1 / determinant(s), adjugate(s))


def _choose(condition: Number, a: Numbers, b: Numbers) -> Numbers:
    return [x.where(condition, y) for x, y in zip(a, b, strict=True)]


def _lone_eigenvector(b: Numbers) -> Numbers:
    """The eigenvector, with z >= 0, of the outlying eigenvalue of B, which has trace 0 and squared norm 6.

    That eigenvalue is at least sqrt(3) from the others, so nothing here is ill-conditioned.
    """
    signed = 0.5 * determinant(b)
    r = signed.abs()
    t = polynomial(r, ROOT_FIT)
    for _ in range(2):  # Halley's method trebles the digits
        value, slope = t * (t * t - 3) - 2 * r, 3 * (t * t - 1)
        t = t - value * slope / (slope * slope - 3 * t * value)
    t = (-t).where(signed < 0, t)
    # Every row of the adjugate of B - tI lies along the eigenvector: take the longest.
    x, y, z = rows(adjugate([b[0] - t, b[1] - t, b[2] - t, *b[3:]]))
    v = _choose(x[0].clamp_min(y[1]) < z[2], z, _choose(y[1] < x[0], x, y))
    length = dot(v, v).sqrt()
    return scale(1 / (-length).where(v[2] < 0, length), v)


def eigh(s: Numbers) -> tuple[Numbers, Numbers]:
    """Eigenvalues, in no order, and a matrix whose columns are their orthonormal eigenvectors."""
    centre = (s[0] + s[1] + s[2]) / 3
    # Differences first: the trace is then zero even when the spread is one rounding error.
    xx, yy = ((s[0] - s[1]) + (s[0] - s[2])) / 3, ((s[1] - s[0]) + (s[1] - s[2])) / 3
    b: Numbers = [xx, yy, -xx - yy, *s[3:]]
    spread = ((dot(b[:3], b[:3]) + 2 * dot(b[3:], b[3:])) / 6 + TINY).sqrt()
    b = scale(1 / spread, b)
    x, y, z = _lone_eigenvector(b)

    # Any orthonormal pair across it, then the one plane rotation that diagonalises B on that pair.
    k = -1 / (1 + z)
    u, w = [1 + x * x * k, x * y * k, -x], [x * y * k, 1 + y * y * k, -y]
    bu = apply(rows(b), u)
    uu, uw, ww = dot(u, bu), dot(w, bu), dot(w, apply(rows(b), w))
    gap = 0.5 * (uu - ww)
    radius = (gap * gap + uw * uw + TINY).sqrt()
    tangent = uw / (gap + (-radius).where(gap < 0, radius))
    cosine = 1 / (1 + tangent * tangent).sqrt()
    sine = cosine * tangent
    values = [centre + spread * value for value in (-uu - ww, uu + tangent * uw, ww - tangent * uw)]
    return values, [[v, cosine * p + sine * q, cosine * q - sine * p] for v, p, q in zip((x, y, z), u, w, strict=True)]
