"""The programs, as they are written for CPython."""

import bisect
import heapq
from collections import Counter, defaultdict, deque

import numpy as np


def breadth_first(starts, targets):
    depths = np.full(len(starts) - 1, -1)
    depths[0], frontier = 0, [0]
    while len(frontier) > 0:
        reached = []
        for node in frontier:
            for other in targets[starts[node] : starts[node + 1]]:
                if depths[other] < 0:
                    depths[other] = depths[node] + 1
                    reached.append(other)
        frontier = reached
    return depths


def bursts(signal, level):
    """The start, the end and the first sample of each run above a level."""
    runs, start = [], -1
    for i in range(len(signal)):
        if signal[i] > level and start < 0:
            start = i
        elif signal[i] <= level and start >= 0:
            runs.append((start, i, signal[start]))
            start = -1
    return runs


def a_star(tolls):
    """The cheapest way between opposite corners of a grid. No toll is below 1."""
    n = len(tolls)
    costs, closed, frontier = {(0, 0): 0.0}, set(), [(0.0, 0, 0)]
    while frontier:
        _, i, j = heapq.heappop(frontier)
        if (i, j) in closed:
            continue
        if i == n - 1 and j == n - 1:
            break
        closed.add((i, j))
        for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
            if 0 <= a < n and 0 <= b < n:
                cost = costs[i, j] + float(tolls[a, b])
                if (a, b) not in costs or cost < costs[a, b]:
                    costs[a, b] = cost
                    heapq.heappush(frontier, (cost + (2 * n - 2 - a - b), a, b))
    return costs[n - 1, n - 1]


def flood_fill(is_wall):
    n, m = is_wall.shape
    steps = np.full((n, m), -1)
    steps[n // 2, m // 2] = 0
    queue = deque([(n // 2, m // 2)])
    while queue:
        i, j = queue.popleft()
        for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
            if 0 <= a < n and 0 <= b < m and steps[a, b] < 0 and not is_wall[a, b]:
                steps[a, b] = steps[i, j] + 1
                queue.append((a, b))
    return steps


def cell_lists(points, radius):
    """How many neighbours each point has within a radius."""
    cells = defaultdict(list)
    for i in range(len(points)):
        cells[int(points[i, 0] / radius), int(points[i, 1] / radius)].append(i)
    counts = np.zeros(len(points), np.int64)
    for (column, row), members in cells.items():
        for a in range(column - 1, column + 2):
            for b in range(row - 1, row + 2):
                if (a, b) in cells:
                    for j in cells[a, b]:
                        for i in members:
                            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
                            if i != j and dx * dx + dy * dy < radius * radius:
                                counts[i] += 1
    return counts


def collatz_memo(limit):
    """The longest Collatz chain that starts below a limit."""
    lengths, longest = {1: 1}, 1
    for start in range(2, limit):
        n, path = start, []
        while n not in lengths:
            path.append(n)
            n = 3 * n + 1 if n % 2 else n // 2
        length = lengths[n]
        while path:
            length += 1
            lengths[path.pop()] = length
        longest = max(longest, length)
    return longest


def _root(parents, x):
    while parents[x] != x:
        parents[x] = parents[parents[x]]
        x = parents[x]
    return x


def union_find(edges):
    """The size of the largest component of a graph whose nodes have arbitrary ids."""
    parents, sizes = {}, {}
    for k in range(len(edges)):
        a, b = int(edges[k, 0]), int(edges[k, 1])
        for node in (a, b):
            if node not in parents:
                parents[node], sizes[node] = node, 1
        a, b = _root(parents, a), _root(parents, b)
        if a != b:
            if sizes[a] < sizes[b]:
                a, b = b, a
            parents[b] = a
            sizes[a] += sizes.pop(b)
    return max(sizes.values())


def event_queue(gaps, services, servers):
    """Each customer's wait in a queue with several servers."""
    waits, line, idle = np.zeros(len(gaps)), deque(), servers
    events = [(0.0, True, 0)]
    while events:
        now, is_arrival, customer = heapq.heappop(events)
        if is_arrival:
            line.append((now, customer))
            if customer + 1 < len(gaps):
                heapq.heappush(events, (now + float(gaps[customer]), True, customer + 1))
        else:
            idle += 1
        if idle and line:
            since, served = line.popleft()
            waits[served], idle = now - since, idle - 1
            heapq.heappush(events, (now + float(services[served]), False, served))
    return waits


def bigram_entropy(tokens):
    counts = Counter()
    for i in range(len(tokens) - 1):
        counts[tokens[i], tokens[i + 1]] += 1
    entropy = 0.0
    for count in counts.values():
        share = count / (len(tokens) - 1)
        entropy -= share * np.log2(share)
    return entropy


def distinct_in_window(items, width):
    counts, distinct = {}, np.empty(len(items), np.int64)
    for i in range(len(items)):
        counts[items[i]] = counts.get(items[i], 0) + 1
        if i >= width:
            old = items[i - width]
            counts[old] -= 1
            if counts[old] == 0:
                del counts[old]
        distinct[i] = len(counts)
    return distinct


def longest_rise(x):
    """The length of the longest increasing subsequence, by patience sorting."""
    tails = []
    for value in x:
        place = bisect.bisect_left(tails, value)
        if place == len(tails):
            tails.append(value)
        else:
            tails[place] = value
    return len(tails)


def dijkstra(ends, weights, nodes):
    links = [[] for _ in range(nodes)]
    for k in range(len(ends)):
        links[ends[k, 0]].append((int(ends[k, 1]), float(weights[k])))
    distances, frontier = np.full(nodes, -1.0), [(0.0, 0)]
    while frontier:
        distance, node = heapq.heappop(frontier)
        if distances[node] < 0:
            distances[node] = distance
            for other, weight in links[node]:
                if distances[other] < 0:
                    heapq.heappush(frontier, (distance + weight, other))
    return distances
