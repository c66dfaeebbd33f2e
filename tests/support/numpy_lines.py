"""Lines of NumPy, over the inputs of `numpy_cases`. Between them they use every entry of the table.

Statements are set apart by "; ", and the last gives the result. Those in `REAL` run on the host for
complex numbers.
"""


def _lines(text):
    return [case.strip() for row in text.strip().splitlines() for case in row.split(" | ")]


OPERATORS = _lines("""
a + b | a - v | a * z | a / b | a // b | a % b | a ** 2 | 2 ** a | np.abs(a) | -a | +a | ~a | a < b
a <= 1 | 2.5 > a | a >= v | a == b | a != 1 | a == None | (a & b, a ^ b) | a << 1 | a >> v | a + 1
a * 2.0 | a + 1j | a + True | a + 300 | a + n | a * k | a < 300 | a > -1 | a == n | a < 2**70
a + np.float32(1) | a * np.int8(2) | a + np.uint64(1) | a < np.int64(1) | a > np.uint64(2) | z + z
a + [1, 2, 3, 4] | v[0] * 2.5 | v[0] + a | e + v | a + w | a ** -1 | a ** n | a ** 3
np.divmod(a, b) | a += b; a | a *= 2; a | a += 0.5; a | a[1:] -= v; a | v += a; v | q @= q; q
z += 1; z | np.add(a, b, a); a | np.add(v, 1, out=a); a | np.add(a, b, dtype=np.complex128)
np.add(1, 2.0) | np.add(a, b, out=a, where=m); a | np.multiply(a, 2.5, out=a, casting="unsafe"); a
np.add.outer(v, a) | np.maximum.outer(v, w) | np.less.outer(v, 2)
""")

ELEMENTWISE = _lines("""
np.where(m, a, b) | np.where(a, 1, 2.0) | np.where(m, a, 0) | np.where(z, z, 1) | np.where(m)
np.select([m, a == 1], [a, b], 1) | np.clip(a, 1, 3) | a.clip(v, None) | a.clip(max=2.5)
np.clip(a, -300, 300) | np.clip(a, n, k) | np.clip(a, 0, 1, a); a | np.round(a) | a.round(1)
np.around(a, -1) | a.conj() | a.conjugate() | np.angle(a) | np.angle(a, deg=True) | np.sinc(a)
np.nan_to_num(a / b) | np.nan_to_num(a / b, nan=1, posinf=2) | np.isclose(a, b)
np.isclose(a, 1, 1) | np.isclose(a / b, a / b, equal_nan=True) | np.allclose(a, a)
np.allclose(a, b, atol=1) | np.array_equal(a, a) | np.array_equal(a, b) | np.array_equal(v, w)
np.array_equal(w[:k], w[:2])
""")

REDUCTIONS = _lines("""
np.sum(a) | t.sum(1) | t.sum((0, -1), keepdims=True) | np.sum(a, dtype=np.complex64) | e.sum(0)
z.sum() | np.sum(a, 0, where=m) | a.sum(initial=3) | np.sum([v, v]) | a.sum(2) | a.sum(0, out=v); v
np.prod(a, 0) | v.prod() | e.prod() | np.prod(a.shape) | np.max(a) | np.amax(t, 1) | a.max(0)
np.min(a, keepdims=True) | np.amin(v) | a.min(-1) | e.max() | e.max(1) | e.min(initial=1)
np.any(a) | a.any(0) | np.all(a, 1) | e.all() | np.count_nonzero(a) | np.count_nonzero(t, (0, 1))
np.cumsum(a) | t.cumsum(1) | np.cumprod(v) | a.cumprod(0) | np.cumsum(e, 0) | np.ptp(a, 0)
np.nansum(a * b / b) | np.nanprod(a * b / b, 0) | np.nanmean(a * b / b, 1) | np.add.reduce(a)
np.subtract.reduce(a, 1) | np.bitwise_or.reduce(t, None) | np.fmax.reduce(a)
np.bitwise_and.reduce(e) | np.logical_xor.reduce(a) | np.hypot.reduce(v) | np.gcd.reduce(a, 1)
np.maximum.accumulate(a, 1) | np.logical_or.accumulate(v) | np.logaddexp.accumulate(a, 1)
np.mean(a) | t.mean((0, 2)) | a.mean(1, keepdims=True) | e.mean(0) | np.mean(a, dtype=np.complex128)
np.var(a) | t.var(1, ddof=1) | np.std(a, 0, keepdims=True) | v.std() | a[m].mean() | np.average(a)
np.average(a, 1, [1, 2, 3, 4]) | np.average(a, weights=b * 0) | np.linalg.norm(t)
np.linalg.norm(a, axis=1, keepdims=True) | np.linalg.norm(a, "fro") | np.linalg.norm(v, 1)
np.linalg.norm(v, np.inf) | np.linalg.norm(v, 3) | np.linalg.norm(v, 0) | np.linalg.norm(a, 1)
np.linalg.norm(a, -np.inf) | np.linalg.norm(t, 2, 0) | np.linalg.norm(t, 1)
""")

CREATION = _lines("""
np.array(a) | np.array([v, v]) | np.array([z, 1, 2.5]) | np.array([[k, 1], [n, v[0]]]) | np.array(3)
np.array(a, complex) | np.array(v, ndmin=2) | np.array([v, w]) | np.array([k, 1], np.uint8)
c = np.asarray(a); c[0] = 1; a | c = np.array(a); c[0] = 1; a | np.asanyarray(z) | np.array([])
np.asfortranarray(a)
np.ascontiguousarray(a.T) | c = np.ascontiguousarray(a); c[0] = 1; a | np.copy(a) | a.T.copy()
a.__copy__() | a.astype(np.complex64) | np.astype(a, bool) | v[0].astype(complex) | np.uint8(n)
np.zeros((k, 3), a.dtype) | np.ones(a.shape) | np.empty(0) | np.ndarray((k, 0), int) | np.zeros(n)
np.zeros(()) | np.full((2, 4), v) | np.full(k, z) | np.full(3, 7, a.dtype) | np.full_like(a, 2.5)
np.zeros_like(a) | np.ones_like(v, int, shape=(2, k)) | np.empty_like(e) | np.zeros(i[:1])
np.arange(5) | np.arange(k, 9, 3) | np.arange(5, n, n) | np.arange(0, 1, 0.3) | np.arange(k, 0)
np.arange(k, 3.5, 0.5) | np.arange(4, dtype=np.float32) | np.arange(1, 5, k - 2) | np.arange(i[0])
np.linspace(0, 1, 5) | np.linspace(v, z, 3) | np.linspace(0, 1, k, False, True)
np.linspace(1, 2, 1) | np.linspace(0, 9, 4, dtype=int) | np.linspace(0, 1, 0) | np.logspace(0, k, 3)
np.eye(3) | np.eye(k, 4, n, a.dtype) | np.identity(k) | np.tri(3, 4, 1) | np.triu(t, n) | np.tril(a)
np.triu(v) | np.meshgrid(v, w) | np.meshgrid(v, w, v, indexing="ij", sparse=True)
np.indices((2, k)) | np.mgrid[0:k, 1:4] | np.mgrid[0:1:3j] | np.ogrid[:k, 0:1:0.5]
(np.bool(z), np.complex64(z), np.complex128(k), np.float16(k), np.float32(k), np.float64(i))
(np.int8(k), np.int16(i), np.int32(2.5), np.int64(i[0]), np.longlong(1))
(np.uint16(k), np.uint32(i), np.uint64(k), np.ulonglong(1))
""")

VIEWS = _lines("""
a.reshape(4, 3) | np.reshape(t, (-1, k)) | a.T.reshape(-1) | a.reshape((2, 6), order="F")
a.reshape(5) | e.reshape(4, 0) | a.reshape(6, 2)[0] = 1; a | a.T.reshape(12)[0] = 1; a
t[:, 1].reshape(2, 2, 2)[1] = 1; t | np.ravel(a) | a.ravel("F") | a.ravel()[1] = 1; a
a[:, 0].ravel()[1] = 1; a | a.flatten()[0] = 1; a | a.flat[5] = 1; a | a.T.flat[3] | a.T | t.mT
np.transpose(t, (1, 0, 2)) | t.transpose(2, 0, 1) | np.permute_dims(t, (0, 2, 1)) | t.transpose()
np.swapaxes(t, 0, 1) | t.swapaxes(0, -1)[0] = 1; t | np.matrix_transpose(t) | np.moveaxis(t, 0, -1)
np.moveaxis(t, (0, 1), (2, 0)) | np.expand_dims(a, (0, -1)) | np.squeeze(t[:1])
t[:, :1].squeeze(1) | a.squeeze(0) | np.atleast_1d(z) | np.atleast_2d(v, a)
(np.atleast_3d(v), np.atleast_3d(a), np.atleast_3d(z)) | np.flip(t) | np.flip(a, 1)[0, 0] = 1; a
np.flipud(a) | np.fliplr(a) | np.rot90(a) | np.rot90(t, -1, (2, 0)) | np.broadcast_to(v, (2, 4))
np.broadcast_to(w[:k], (3, 2)) | np.broadcast_to(w[:k - 1], (5,))
np.broadcast_to(v, (2, 4))[0] = 1; v | np.broadcast_arrays(v, a[:, :1]) | np.diagonal(a)
t.diagonal(n, 2, 1) | a.diagonal(9) | np.lib.stride_tricks.sliding_window_view(w, 3)
np.lib.stride_tricks.sliding_window_view(a, (k, 2)) | np.split(a, 2, 1) | np.split(w, [1, k, 9])
np.split(w, 2) | np.array_split(w, 3) | np.hsplit(a, 2) | np.vsplit(q, 2)[1][0] = 1; q | np.real(a)
np.imag(a) | (v[0].real, v[1].imag) | a.real[0] = 1; a | a.imag[1] = 1; a
c = a * 1; c.real[0] = 1; c | a.view()[0] = 1; a | (i * 1.0).view(np.int64)
(np.shape(a), np.ndim(t), np.size(a), np.size(a, 1), a.size, a.ndim, a.nbytes, a.itemsize, z.T)
(np.dtype(a.dtype), np.result_type(a, 1.0), np.promote_types(a.dtype, "f4"), np.isscalar(v[0]))
np.zeros(1, np.common_type(a, v))
(np.finfo(np.float32).eps, np.iinfo(i.dtype).max, np.can_cast(a.dtype, float), np.isrealobj(a))
(np.issubdtype(a.dtype, np.integer), np.isdtype(a.dtype, "numeric"), np.iscomplexobj(a)) | z.item()
a.item(5) | a.item(1, 2) | v[1].item() | a.item() | a.tolist()
""")

JOINING = _lines("""
np.concatenate([a, e, q]) | np.concatenate((a, i[:3, None]), -1) | np.concatenate([a, v], None)
np.concatenate(t) | np.concatenate([a, v]) | np.stack([a, b], -1) | np.stack([z, z])
np.stack([v, w]) | np.hstack([v, z, w]) | np.hstack([a, b]) | np.vstack([v, a]) | np.dstack([a, b])
np.column_stack([v, q]) | np.r_[v, 1, w] | np.c_[v, q] | np.append(a, 1) | np.append(a, [v], 0)
np.tile(v, k) | np.tile(a, (2, 1, 2)) | np.repeat(a, 2) | a.repeat(k, 1)
np.repeat(v, [1, 0, 3, 2]) | np.repeat(v, i) | np.repeat(z, 3) | np.roll(w, 2) | np.roll(a, n)
np.roll(a, -9, 1) | np.roll(t, (1, k), (0, 2)) | np.roll(e, 1, 0) | np.pad(a, 1)
np.pad(a, ((1, 0), (k, 3)), constant_values=1) | np.pad(a, (1, 2), constant_values=(1, 0))
np.pad(a, 5, "edge") | np.pad(v, (5, k), "wrap") | np.pad(a, 6, "reflect")
np.pad(a, 6, "symmetric")
""")

PRODUCTS = _lines("""
a @ q | a @ v | v @ q | v @ v | t @ q | t @ v | v @ t.mT | t @ t.mT | e @ q | e.T @ e | a @ b
a @ w | a @ i | np.matmul(a, q, b); b | np.dot(a, q) | a.dot(2) | np.dot(a, t.mT) | np.dot(v, v)
np.vdot(a, b) | w[:k] @ v[:k] | w[:k] @ v | np.inner(a, q) | np.inner(v, v) | np.outer(v, a)
np.tensordot(t, a) | np.tensordot(a, q, 1) | np.tensordot(t, a, ([2, 1], [1, 0]))
np.tensordot(v, v, 0) | np.einsum("xy,yu->ux", a, q) | np.einsum("xx", q) | np.einsum("xx->x", q)
np.einsum("...x,x", t, v) | np.einsum("xy,u,yu", a, v, q) | np.einsum("xyu->y", t)
np.einsum("yx", a) | np.einsum("xy", t) | np.trace(q) | t.trace(1, 1, 2) | np.kron(a, v)
np.cross(a.T, b[:, 0]) | np.diff(a) | np.diff(t, 2, 1) | np.diff(v[:0]) | np.trapezoid(a)
np.trapezoid(a, v) | np.polyval(v, a) | np.convolve(w, v) | np.convolve(v, w, "same")
np.convolve(w, v, "valid") | np.correlate(w, v) | np.correlate(w, v, "same")
np.correlate(v, w, "same") | np.correlate(v, w, "full")
""")

INDEXING = _lines("""
a[1] | a[1, 2] | a[-1, n] | a[k][k] | a[3] | a[k + 1] | a[n - 3] | a[0, 0, 0] | a[1.5] | z[()]
z[...] | a[1:] | a[:, ::-1] | t[..., k:] | t[None, 1, ..., None] | w[n:k:n] | w[::k] | w[5:k - 9:-2]
w[k:k] | w[-9::-1] | w[9:] | w[::k - 2] | w[i[0]:] | a[i[0], i[1]] | e[:, 1] | e[0] | a.T[1:, k]
w[:n][1:][k] | v[i] | a[:, i] | a[i, i] | a[i[:, None], i] | t[1, :, i] | t[:, i, 1]
t[[0, 1], :, [1, 2]] | v[[]] | t[:, [0, 1], ..., [1, 2]] | t[None, [0], None, 1] | v[i + 2]
q[i, i + 2] | a[i, [0, 1]] | v[np.array(1)] | a[m] | t[:, m] | t[1, m] | a[m[:, 0]] | a[:, m[0]]
a[m[:, 0], 1:] | q[m[0], m[0]] | v[m[:, 0]] | a[True] | a[m] * b[m] | v[v] | a[1, 2] = 1; a
a[k] = v; a | a[:, n] = z; a | a[1:] = a[:-1]; a | a[...] = b[None]; a | w[::-1] = w; w
w[::k] = v; w | a[k + 1] = 0; a | a[0] = w; a | a[0] = 1j; a | a[k:k] = 1; a | a[0] = 2.5; a
a.T[1] = [1, 0, 1]; a | z[...] = 1; z | v[0] = 300; v | v[0] = n; v | v[i] = w[:4]; v
a[:, i] = b; a | a[i, i] = 1; a | a[i[:2]] += v; a | t[[0, 1], :, [1, 2]] = a.T[:2]; t
t.T[1:, i[:2], 1] = 1; t | v[i + 2] = 1; v | a[m] = 1; a | a[m] = b[m]; a | a[m] *= b[m]; a
t[:, m] = z; t | a.T[m.T] = b[m]; a | a[m[:, 0]] = v; a | a[:, m[0]] = b[:, :1]; a | a[m] = w[:2]; a
c = a[m]; m[0] = True; (c, a[m]) | c = a[1]; a[1, 0] = 1; c | c = a[1, 0]; a[1, 0] = 1; c
c = v[i]; c[0] = 1; v | np.take(a, i) | a.take(1, 0) | np.take(v, i * 3, mode="wrap")
np.take(v, i * 3, mode="clip") | np.take_along_axis(a, i[None], 1)
np.put_along_axis(a, i[:3, None], 1, 1); a | a.fill(1); a | np.copyto(a, v); a
np.copyto(a, 1, where=m); a | np.fill_diagonal(a, 1); a | np.fill_diagonal(q, v[:3]); q | np.diag(a)
np.diag(v) | np.diag(v, n) | np.unravel_index(i + 1, (2, k)) | np.unravel_index(i, a.shape)
q[np.triu_indices(4, 1)] | np.tril_indices(3, n, k) | q[np.diag_indices(4)] | q[np.ix_(i, m[0])]
np.nonzero(a) | t.nonzero() | np.flatnonzero(a) | np.argwhere(a)
""")

REAL = _lines("""
np.fix(a) | np.isposinf(a / b) | np.isneginf(a / b) | np.argmax(a) | t.argmax(1)
np.argmax(a / b, 0) | np.argmin(a, keepdims=True) | w.argmin() | e.argmax(0)
np.nanmax(a * b / b, 0) | np.nanmin(e.T / 1, 0) | np.median(w) | np.median(t, (0, 2))
np.median(a / b, 1, keepdims=True) | np.sort(a, 0) | np.sort(a, None) | w.sort(); w | a.T.sort(); a
np.argsort(a, kind="stable") | w.argsort(kind="stable") | np.sort(e)
np.searchsorted(np.sort(w), a) | np.sort(w).searchsorted(1, "right") | np.digitize(a, [0, 1, 3])
np.digitize(a, [3, 1, 0], True) | np.unique(a) | np.unique(a / b, return_counts=True) | np.unique(e)
np.isin(a, v) | np.isin(a, [1, 2], invert=True) | np.bincount(w) | np.bincount(i + 1, v, 6)
np.bincount(i[:0]) | np.histogram(a + 0) | np.histogram(w + 0, k, (0, 3)) | np.histogram(e + 0, 2)
np.histogram(a + 0, [0, 1, 3], density=True) | np.histogram(a + 0, 3, weights=b + 0.0)
np.interp(a, [0, 1, 2, 4], v) | np.interp(a, [0, 2], [1, 3], -1, 7)
c = w + 0; np.add.at(c, i, v + 0); c | c = a + 0; np.maximum.at(c, (i, i), 3); c
c = w + 0; np.subtract.at(c, 1, 1); c
""")

ANY = {
    "operators": OPERATORS,
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "creation": CREATION,
    "views": VIEWS,
    "joining": JOINING,
    "products": PRODUCTS,
    "indexing": INDEXING,
}
