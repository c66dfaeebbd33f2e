"""Lines that use every entry of `frontends/numpy/routines/`, as `numpy_lines` does the others'."""


def _lines(text, suffix=""):
    return [x.strip() + suffix for row in text.strip().splitlines() for x in row.split(" | ")]


def _real(text):
    return _lines(text, "# real")


def _prefixed(lines, **names):
    """`$la.` stands for the package `la`, and `$P` for a positive definite matrix."""
    for name, text in names.items():
        lines = [line.replace(f"${name}", text) for line in lines]
    return lines


_DEFINITE = "(q @ q.conj().T + np.eye(4, dtype=q.dtype))"

LINALG = _lines("""
$.solve(q, v) | $.solve(q, a.T) | $.solve(q, t.mT) | $.solve(t[..., :3], a[0, :3]) | $.inv(q)
$.solve(q, e.T) | $.inv(t[..., 1:]) | $.inv(q * 0) | $.inv(a) | $.inv(v) | $.inv(e[:, :0])
$.inv(q.astype(np.complex64)[:k, :k]) | $.inv(np.eye(2, dtype=np.float16)) | $.det(q)
$.det(e[:, :0]) | $.det(t[..., :3]) | $.det(t[:0, :, :3]) | $.det(q / 0) | $.slogdet(q)[:]
$.slogdet(q * 0)[:] | $.cholesky($P) | $.cholesky($P, upper=True) | $.cholesky(-$P) | $.eigh(q)[:]
$.eigh(q, "x") | $.eigvalsh(t[..., :3], "U") | $.svd(a)[:] | $.svd(t.mT, False)[:]
$.svd(a, compute_uv=False) | $.svdvals(q) | $.svd(q * np.nan)[:] | $.pinv(a) | $.pinv(t.mT, 0.5)
$.matrix_rank(a) | $.matrix_rank(t, 3.0) | $.qr(a)[:] | $.qr(t.mT.copy(), "complete")[:]
$.qr(a.T, "r") | $.lstsq(a.T, v) | $.lstsq(a, b) | $.lstsq(a.T, b.T, 0.9) | $.cond(t)
$.cond(q * 0) | $.norm(a, 2) | $.norm(t, -2, (2, 0), True) | $.norm(a, "nuc") | $.matrix_power(q, 5)
$.matrix_power(t[..., :3].copy(), 0) | $.matrix_power(q, -2) | $.matrix_power(q, 1)
$.matrix_power(q, 0.5)
""")

SCIPY_LINALG = _lines("""
$.solve_triangular($P, v) | $.solve_triangular($P, a.T, "C", True) | $.solve_triangular(q * 0, v)
$.solve_triangular(q, v, 1, unit_diagonal=True) | $.solve_triangular(q / 0, v) | $.cholesky($P)
$.cholesky($P, True) | $.cholesky(-$P) | np.triu($.cho_factor($P)[0]) | $.cho_factor($P)[1]
$.cho_solve($.cho_factor($P, True), a.T) | $.lu_factor(a) | $.lu_solve($.lu_factor(q), v)
$.lu_solve($.lu_factor(q), a.T, 2) | $.solve_banded((1, 1), a + 9, v)
$.solve_banded((2, 1), q, a.T) | $.solve_banded((0, 2), a * 0, v)
""")

SPECIAL = _real("""
$.erf(a) | $.erfc(a) | $.expit(a) | $.gammaln(a / b) | $.log_expit(a * 9) | $.logit(a / 5)
$.ndtr(a) | $.xlogy(a, b) | $.xlog1py(a, v) | $.logsumexp(a) | $.logsumexp(a / b, 1, keepdims=True)
$.softmax(a, 0) | $.log_softmax(a) | $.sici(v) | $.gammainc(a, 2) | $.eval_legendre(k, a) | $.j0(e)
$.digamma(z) | $.psi(a) | $.beta(a, v, out=a * 1.0)
""") + _lines("$.erf(a) | $.jv(v.real, a) | $.loggamma(a)")

FOURIER = _lines("""
$.fft(w) | $.fft(a, 6, 0) | $.ifft(t, 3, norm="ortho") | $.fft(w, 4 * k) | $.fft(e) | $.irfft(w)
$.irfft(a, 9, 0, "forward") | $.hfft(w) | $.fft2(t) | $.ifft2(a, (4, 2)) | $.fftn(t)
$.fft(a * np.nan) | $.ifftn(t, axes=(2, 0)) | $.irfft2(a) | $.irfftn(t, (3, 5), (0, 1))
$.fftfreq(7, 0.1) | $.rfftfreq(8) | $.fft(np.tile(w, 48)) | $.ifft(np.tile(a, 20))
$.irfft(np.tile(w, 7)) | $.fft(t, 32, 1) | $.irfft(a, 160, norm="ortho") | $.fft(np.tile(w, 9), 16)
$.fftshift(a) | $.ifftshift(t, 1)
""") + _real("""
$.rfft(w) | $.rfft(a, 8, norm="forward") | $.ihfft(w) | $.rfft(np.tile(w, 32)) | $.rfft(a, 512)
$.rfft2(t) | $.rfftn(t, axes=(1, 0))
""")

EVERYDAY = _lines("""
$.nanvar(a / b) | $.nanstd(a / b * b, 1, ddof=1, keepdims=True) | $.nanvar(v, ddof=9) | $.nanstd(e)
$.nancumsum(a / b * b, 0) | $.nancumprod(v / v) | $.cov(a) | $.cov(v) | $.cov(a, b, False, ddof=0)
$.corrcoef(a) | $.corrcoef(v, v**2) | $.corrcoef(w) | $.delete(a, k, 1) | $.delete(w, n)
$.delete(v, 4) | $.delete(w, i) | $.delete(a, m[:, 0], 0) | $.delete(w, [1, 9]) | $.insert(w, k, 3)
$.insert(a, n, v, 0) | $.insert(a, 1, v[:3], 1) | $.insert(v, 4, w) | $.insert(v, 5, 1)
$.block([[a.copy(), b[:, :1]], [v, 1]]) | $.block([v, 2]) | $.block([[a], [w]]) | $.gradient(a)
$.gradient(w, 0.5) | $.gradient(t, k, axis=0) | $.ediff1d(a) | $.extract(m, a) | $.resize(v, (3, k))
$.diagflat(a[:2, :2], 1) | $.dsplit(t, 2) | $.tril_indices_from(a) | $.triu_indices_from(a, 1)
$.asarray_chkfinite(a) | $.asarray_chkfinite(a / 0) | $.hanning(k + 5) | $.hamming(k - 1)
$.blackman(6) | $.bartlett(k + 2) | $.hanning(n) | $.kaiser(5, 2.0) | $.geomspace(1, 9, num=4)
$.iscomplex(a) | $.isreal(a) | $.isreal(k) | $.trim_zeros(w * (w > 2)) | $.trim_zeros(w * 0, "f")
$.trim_zeros(v[:0]) | $.broadcast_shapes(a.shape, (k, 1, 1), 4) | $.vander(v) | $.vander(w, 3, True)
""") + _real("""
$.percentile(a, 30) | $.percentile(t, [5, 50, 100], 1, keepdims=True) | $.percentile(w, 101)
$.quantile(a / b, 0.9, 0) | $.quantile(w, 1) | $.quantile(a, [0.1, 0.6], -1, method="nearest")
$.quantile(w, 0.3, method="midpoint") | $.quantile(w[w > 0], 0.4, method="higher")
$.quantile(w[w > 99], 0.4) | $.nanpercentile(a / b * b, 40, 1)
$.nanquantile(a / b * b, [0.2, 1.0], 0) | $.nanquantile(v * np.nan, 0.5) | $.nanmedian(a / b * b, 0)
$.nanmedian(w) | $.nanargmax(a / b * b) | $.nanargmin(a, 1) | $.nanargmax(v * np.nan)
$.partition(a / b, k)[:, k] | $.partition(w, 7) | np.sort($.partition(t, n, 1), 1)
w[$.argpartition(w, 3)[3]] | np.sort($.argpartition(a, 1, None)) | $.lexsort((v, v > 0))
$.lexsort(a > 0) | $.lexsort((a, b > 0), 0) | $.unique(a) | $.unique(a / b * b, return_inverse=True)
$.unique(e, True, True) | $.unique(a / b, True, True, True) | $.unique(a / b * b, equal_nan=False)
$.unique(w, return_counts=True) | $.unique(t.reshape(-1, 2) > 0, True, True, True, 0)
$.union1d(a, w) | $.intersect1d(a, w) | $.intersect1d(e, e) | $.setxor1d(a / b, w)
$.setdiff1d(a, i) | $.setdiff1d(w, v, True) | $.polyfit(np.arange(7), w * np.float64(1), 2)
$.polyfit(np.arange(4), i, 1, w=i + 2) | $.histogram2d(np.float64(w), np.float64(w) ** 2, (3, k))
$.histogram2d(i / 2, i / 3, -k)
$.histogram2d(i / 2, i / 3, [np.arange(3.0), 2], [None, (0, 1)], weights=i * 0.5)
""")

FAMILIES = {
    "numpy": _prefixed(EVERYDAY, **{".": "np."}),
    "numpy.linalg": _prefixed(LINALG, P=_DEFINITE, **{".": "np.linalg."}),
    "numpy.fft": _prefixed([*FOURIER, "$.fft(w, n)", "$.rfft(w, k)# real"], **{".": "np.fft."}),
    "scipy.linalg": _prefixed(SCIPY_LINALG, P=_DEFINITE, **{".": "scipy.linalg."}),
    "scipy.special": _prefixed(SPECIAL, **{".": "scipy.special."}),
    "scipy.fft": _prefixed([x for x in FOURIER if "k)" not in x], **{".": "scipy.fft."}),
}
