"""Loop kernels in the styles of PolyBench and of signal, image and graph libraries.

`prange` is `range` here, and for Plait. Parallel Numba gets its own, wherever that is legal.
"""

import math

import numpy as np

prange = range


# Particles and geometry


def gravity(x, mass):
    n = len(x)
    pull = np.zeros((n, 3))
    for i in prange(n):
        ax = ay = az = 0.0
        for j in range(n):
            dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + 0.01
            w = mass[j] / (r2 * math.sqrt(r2))
            ax += w * dx
            ay += w * dy
            az += w * dz
        pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az
    return pull


def pair_count(points, radius):
    count = 0
    for i in prange(len(points)):
        for j in range(i + 1, len(points)):
            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            if dx * dx + dy * dy < radius * radius:
                count += 1
    return count


def nearest_centre(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, label = np.inf, -1
        for c in range(len(centres)):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (points[i, axis] - centres[c, axis]) ** 2
            if distance < best:
                best, label = distance, c
        labels[i] = label
    return labels


def escape_times(width, height, limit):
    counts = np.zeros((height, width), np.int64)
    for row in prange(height):
        for column in range(width):
            cx, cy = -2.0 + 2.6 * column / width, -1.3 + 2.6 * row / height
            x = y = 0.0
            steps = 0
            while steps < limit and x * x + y * y <= 4.0:
                x, y = x * x - y * y + cx, 2.0 * x * y + cy
                steps += 1
            counts[row, column] = steps
    return counts


# Linear algebra and stencils


def gemm(a, b, c):
    out = np.empty_like(c)
    for i in prange(a.shape[0]):
        for j in range(b.shape[1]):
            total = 1.2 * c[i, j]
            for k in range(a.shape[1]):
                total += 1.5 * a[i, k] * b[k, j]
            out[i, j] = total
    return out


def covariance(data):
    rows, columns = data.shape
    centred = data - data.sum(axis=0) / rows
    out = np.zeros((columns, columns))
    for i in prange(columns):
        for j in range(i, columns):
            for k in range(rows):
                out[i, j] += centred[k, i] * centred[k, j]
            out[i, j] /= rows - 1
            out[j, i] = out[i, j]
    return out


def elimination(matrix):
    a, n = matrix.copy(), len(matrix)
    for k in range(n - 1):
        for i in prange(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def heat_3d(field, steps):
    a, b, n = field.copy(), field.copy(), len(field)
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, n - 1):
                for k in range(1, n - 1):
                    around = a[i + 1, j, k] + a[i - 1, j, k] + a[i, j + 1, k] + a[i, j - 1, k]
                    around += a[i, j, k + 1] + a[i, j, k - 1]
                    b[i, j, k] = 0.25 * a[i, j, k] + 0.125 * around
        a, b = b, a
    return a


def tridiagonal_columns(lower, diagonal, upper, right):
    n, systems = right.shape
    c, x = np.empty_like(right), np.empty_like(right)
    for j in prange(systems):
        c[0, j], x[0, j] = upper[0] / diagonal[0, j], right[0, j] / diagonal[0, j]
        for i in range(1, n):
            pivot = diagonal[i, j] - lower[i] * c[i - 1, j]
            c[i, j] = upper[i] / pivot
            x[i, j] = (right[i, j] - lower[i] * x[i - 1, j]) / pivot
        for i in range(n - 2, -1, -1):
            x[i, j] -= c[i, j] * x[i + 1, j]
    return x


# Signals and statistics


def fir_filter(signal, taps):
    out = np.zeros(len(signal) - len(taps) + 1)
    for i in prange(len(out)):
        for k in range(len(taps)):
            out[i] += taps[k] * signal[i + k]
    return out


def periodogram(times, values, frequencies):
    power = np.empty(len(frequencies))
    for f in prange(len(frequencies)):
        real = imaginary = 0.0
        for t in range(len(times)):
            angle = frequencies[f] * times[t]
            real += values[t] * math.cos(angle)
            imaginary += values[t] * math.sin(angle)
        power[f] = real * real + imaginary * imaginary
    return power


def kernel_density(samples, grid, width):
    density = np.empty(len(grid))
    for i in prange(len(grid)):
        total = 0.0
        for sample in samples:
            total += math.exp(-0.5 * ((grid[i] - sample) / width) ** 2)
        density[i] = total / (len(samples) * width * math.sqrt(2 * math.pi))
    return density


def log_likelihood(x, labels, slope, shift):
    total = 0.0
    for i in prange(len(x)):
        z = slope * x[i] + shift
        total += labels[i] * z - math.log(1.0 + math.exp(z))
    return total


def option_prices(spot, strike, years, rate, volatility):
    prices = np.empty(len(spot))
    for i in prange(len(spot)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
        upper = 0.5 + 0.5 * math.erf(d1 / math.sqrt(2.0))
        lower = 0.5 + 0.5 * math.erf((d1 - spread) / math.sqrt(2.0))
        prices[i] = spot[i] * upper - strike[i] * math.exp(-rate * years[i]) * lower
    return prices


def rolling_median(x, width):
    out = np.empty(len(x) - width + 1)
    for i in prange(len(out)):
        window = x[i : i + width].copy()
        for j in range(1, width):
            value, k = window[j], j
            while k > 0 and window[k - 1] > value:
                window[k] = window[k - 1]
                k -= 1
            window[k] = value
        out[i] = window[width // 2]
    return out


# Images


def blur_by_loops(image, kernel):
    out = np.zeros((image.shape[0] - kernel.shape[0] + 1, image.shape[1] - kernel.shape[1] + 1))
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            for a in range(kernel.shape[0]):
                for b in range(kernel.shape[1]):
                    out[i, j] += image[i + a, j + b] * kernel[a, b]
    return out


def sobel(image):
    out = np.zeros_like(image)
    for i in prange(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            above = image[i - 1, j - 1] + 2 * image[i - 1, j] + image[i - 1, j + 1]
            below = image[i + 1, j - 1] + 2 * image[i + 1, j] + image[i + 1, j + 1]
            left = image[i - 1, j - 1] + 2 * image[i, j - 1] + image[i + 1, j - 1]
            right = image[i - 1, j + 1] + 2 * image[i, j + 1] + image[i + 1, j + 1]
            out[i, j] = math.sqrt((below - above) ** 2 + (right - left) ** 2)
    return out


def bilateral(image, radius, contrast):
    height, width = image.shape
    out = np.empty_like(image)
    for i in prange(height):
        for j in range(width):
            total = weights = 0.0
            for di in range(-radius, radius + 1):
                for dj in range(-radius, radius + 1):
                    if 0 <= i + di < height and 0 <= j + dj < width:
                        other = image[i + di, j + dj]
                        weight = math.exp(-(((other - image[i, j]) / contrast) ** 2))
                        total += weight * other
                        weights += weight
            out[i, j] = total / weights
    return out


def periodic_diffusion(field, steps):
    a, (n, m) = field.copy(), field.shape
    for _ in range(steps):
        b = np.empty_like(a)
        for i in prange(n):
            for j in range(m):
                around = a[i - 1, j] + a[(i + 1) % n, j] + a[i, j - 1] + a[i, (j + 1) % m]
                b[i, j] = a[i, j] + 0.2 * (around - 4 * a[i, j])
        a = b
    return a


# Graphs


def page_rank(starts, sources, weights, rounds):
    n = len(starts) - 1
    rank = np.full(n, 1 / n)
    for _ in range(rounds):
        following = np.empty(n)
        for node in prange(n):
            total = 0.0
            for edge in range(starts[node], starts[node + 1]):
                total += weights[edge] * rank[sources[edge]]
            following[node] = 0.15 / n + 0.85 * total
        rank = following
    return rank


def shortest_paths(lengths):
    """The row of `k` does not change in step `k`, so `prange` gives the same result."""
    d, n = lengths.copy(), len(lengths)
    for k in range(n):
        for i in prange(n):
            for j in range(n):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])
    return d


def triangles(starts, neighbours):
    """Each node's neighbours are sorted."""
    count = 0
    for u in prange(len(starts) - 1):
        for edge in range(starts[u], starts[u + 1]):
            v = neighbours[edge]
            a, b = starts[u], starts[v]
            while a < starts[u + 1] and b < starts[v + 1]:
                if neighbours[a] < neighbours[b]:
                    a += 1
                elif neighbours[a] > neighbours[b]:
                    b += 1
                else:
                    count += 1
                    a += 1
                    b += 1
    return count
