"""Lines of NumPy on times and records. "; " sets statements apart, and the last is the result."""

import numpy as np

FIELDS = [("flag", "?"), ("x", "f8"), ("id", "i4"), ("v", "f4", (3,)), ("z", "c8"), ("t", "M8[s]")]
PACKED, ALIGNED = np.dtype(FIELDS), np.dtype(FIELDS, align=True)
POINT = np.dtype([("x", "f8"), ("y", "f8")])
NESTED = np.dtype([("name", "U2"), ("at", POINT), ("k", "i2")], align=True)


def inputs(dtype=ALIGNED):
    nat = -(2**63)
    ticks = np.array([86_400 * 365 + 1, nat, -1, 0, 951_782_400, -86_401])
    a = np.zeros(6, dtype)
    a["flag"], a["x"], a["id"] = [1, 0, 0, 1, 1, 0], np.arange(6) * -1.5, [3, -1, 4, 1, -5, 9]
    a["v"], a["z"], a["t"] = np.arange(18).reshape(6, 3), np.arange(6) * (1 - 2j), ticks
    p = np.arange(12.0).view(POINT)
    return {
        "a": a,
        "r": a[::-1].copy().view(np.recarray),
        "p": p,
        "n": np.array([("ab", (1, 2), 3), ("c", (4, 5), -6)], NESTED),
        "t": ticks.view("M8[s]"),
        "days": np.array([59, 11_016, nat, -1, -719_468, 365], "M8[D]"),
        "months": np.array([1, -1, 361, nat, -23_641, 14], "M8[M]"),
        "d": np.array([7, -7, 0, nat, 90, 3], "m8[m]"),
        "e": np.array([-2, 2, 5, 1, 0, 45], "m8[s]"),
        "when": np.datetime64("2000-02-29T12"),
        "span": np.timedelta64(-36, "h"),
        "m": np.array([True, False, True, True, False, False]),
        "i": np.array([4, 0, -1]),
        "k": 2,
    }


def _lines(text):
    return [case.strip() for row in text.strip().splitlines() for case in row.split(" | ")]


RECORDS = _lines("""
a["x"] | a[k]["x"] + a["id"][k] | a[k]["v"] | a["v"][:, 1] | a["z"] * 2 | a["z"].imag | a[k]["z"]
a["t"] | a[k]["t"] | a[k] | a[1:5:2] | a[m] | a[i] | a[a["flag"]]["id"] | a | a[::-1]["flag"]
r.x * r.id | r[k].id | r[1:].v | r[k] | r[m] | r["x"] | len(a), a.shape, a.ndim, a.dtype, len(a[0])
a["x"] += 1; a | a[k]["id"] = 7.9; a | a["v"][k] *= 2; a | a[k]["v"][1] = 9; a | a["flag"] = m; a
q = a[k]; q["x"] = 5; a["id"][k] += 1; q["id"], a["x"][k] | r[k].x = 3; r | r.id = k; r
a[0] = a[k]; a | a[0], a[1] = a[1], a[0]; a | q = a[0].copy(); a[0] = a[1]; a[1] = q; a
a[1:] = a[:-1]; a | a[m] = a[k]; a | a[i] = a[:3]; a | a["x"][m] = 0; a | a["id"][i] = k; a
a[a["flag"]] = a[1]; a | a[k] = (True, 1, 2, (3, 4, 5), 6j, when); a | a[:2] = r[:2]; a
np.zeros(k, a.dtype) | np.zeros_like(a) | np.zeros_like(r) | np.ones((k, 3), POINT) | r.copy()
b = np.empty(3, POINT); b["x"] = i; b["y"] = k; b, b["x"], b[1] | np.zeros(2, "i2,f8")
np.zeros(k, [("u", "u1"), ("w", np.float16, 2)]) | np.array([(1, k), (2.5, 4)], POINT)
p["x"] * p["y"] | p[k] = (p[k]["y"], p[k]["x"]); p | p[1:] = 0; p | x, y = p[k]; x - y | p[k][-1]
p.reshape(2, 3)[:, k] | np.concatenate((p, p[i])) | a[["x", "id"]][1:] = a[["x", "id"]][0]; a
n["at"]["y"] | n[1]["at"] = p[k]; n | n[::-1].copy() | n[0]["at"]["x"] += n[1]["k"]; n
a.view(np.recarray).x | np.asarray(r) | a[np.argsort(a["id"])] | a["t"] += span; a | a["id"].sum()
""")

TIMES = _lines("""
t + d | t - t[::-1] | t - days | days + span | months + d | when - t | d + e | d - 1 | t + k | -d
d * k | 2.5 * d | d * np.nan | d / 2 | d // -2 | d / 0.3 | d / e | d // e | d % e | divmod(d, e)
d / 0 | abs(d) | t < when | t == t | t != t | days >= t | d > 0 | span * k + when | span // d
when + np.timedelta64(1, "D") | t > np.datetime64("1970-01-02") | np.timedelta64(k, "W")
np.datetime64(when, "M") | np.datetime64("NaT") == when | (t - when) / np.timedelta64(1, "D")
t.astype("M8[D]") | t.astype("M8[ns]") | t.astype("M8[M]") | days.astype("M8[Y]") | t.astype(int)
months.astype("M8[D]") | months.astype("M8[W]") | days.astype("M8[15m]") | d.astype("m8[h]")
d.astype(float) | i.astype("m8[D]") | t.view(np.int64) | i.view("M8[us]") | when.astype("M8[Y]")
t.view("i8")[0] = 5; t | np.isnat(t) | np.isnat(d[3]) | np.diff(t) | np.diff(e, 2) | t[2:].max()
t.min(), t.max(), t.argmin(), t.argmax() | e.min() | np.maximum(t, days) | np.fmin(d, e)
np.sort(t) | np.argsort(d) | t.sort(); t | np.searchsorted(np.sort(t), days) | np.unique(d)
np.where(m, t, days) | np.where(m, d, np.timedelta64("NaT")) | e.sum(), d.sum(), e.mean()
np.cumsum(d) | t[k] | t[m] | t[i] | t[::-2] | t | t[k] = when; t | t[m] = days[0]; t | t += d; t
d[1:] = e[1:]; d | t[0] = "NaT"; t | u = when; u += span; u, when | min(when, t[0]) | bool(span)
np.zeros(k, "m8[ms]") | np.full(3, when) | np.zeros_like(d) | np.array([when, t[0]]) | t.copy()
np.array(["2020-01-31", "NaT"], "M8[D]") | np.concatenate([t, days]) | t.reshape(2, 3).T - when
np.arange(when, when - span, np.timedelta64(7, "h")) | np.clip(t, t[3], when) | np.roll(d, k)
[x - when for x in t if x < when] | np.array([x for x in d if x > span]) | sum(e) | np.ptp(e)
""")

REFUSED = _lines("""
a + a | a == a | np.sort(a) | a.view(np.uint8) | n["name"] | a[0].item() | a.tolist() | np.sum(p)
np.median(d) | np.std(d) | t.item(0) | int(span) | np.sign(d) | d.view("u1") | t == "2000"
np.datetime64("now") | np.dot(d, i) | t + t | i[d] | np.float64(d[0]) | np.isin(t, t) | [1] * span
""")
