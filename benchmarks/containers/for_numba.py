"""The least rewrites with which Numba compiles the programs.

It has no deque, `defaultdict`, `Counter` or `bisect`. Its plain lists are faster than its typed
ones, so a typed list appears only where a dict holds it.
"""

import heapq

import numpy as np
from numba import int64
from numba.typed import List


def flood_fill(is_wall):
    n, m = is_wall.shape
    steps = np.full((n, m), -1)
    steps[n // 2, m // 2] = 0
    queue, head = [(n // 2, m // 2)], 0
    while head < len(queue):
        i, j = queue[head]
        head += 1
        for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
            if 0 <= a < n and 0 <= b < m and steps[a, b] < 0 and not is_wall[a, b]:
                steps[a, b] = steps[i, j] + 1
                queue.append((a, b))
    return steps


def cell_lists(points, radius):
    cells = {}
    for i in range(len(points)):
        cell = int(points[i, 0] / radius), int(points[i, 1] / radius)
        if cell not in cells:
            cells[cell] = List.empty_list(int64)
        cells[cell].append(i)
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


def event_queue(gaps, services, servers):
    waits, head, idle = np.zeros(len(gaps)), 0, servers
    events, line = [(0.0, True, 0)], [(0.0, 0) for _ in range(0)]
    while events:
        now, is_arrival, customer = heapq.heappop(events)
        if is_arrival:
            line.append((now, customer))
            if customer + 1 < len(gaps):
                heapq.heappush(events, (now + gaps[customer], True, customer + 1))
        else:
            idle += 1
        if idle and head < len(line):
            since, served = line[head]
            waits[served], head, idle = now - since, head + 1, idle - 1
            heapq.heappush(events, (now + services[served], False, served))
    return waits


def bigram_entropy(tokens):
    counts = {(tokens[0], tokens[1]): 0}
    for i in range(len(tokens) - 1):
        pair = tokens[i], tokens[i + 1]
        counts[pair] = counts.get(pair, 0) + 1
    entropy = 0.0
    for count in counts.values():
        share = count / (len(tokens) - 1)
        entropy -= share * np.log2(share)
    return entropy


def distinct_in_window(items, width):
    counts, distinct = {items[0]: 0}, np.empty(len(items), np.int64)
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
    tails = []
    for value in x:
        low, high = 0, len(tails)
        while low < high:
            middle = (low + high) // 2
            if tails[middle] < value:
                low = middle + 1
            else:
                high = middle
        if low == len(tails):
            tails.append(value)
        else:
            tails[low] = value
    return len(tails)


def dijkstra(ends, weights, nodes):
    links = [[(0, 0.0) for _ in range(0)] for _ in range(nodes)]
    for k in range(len(ends)):
        links[ends[k, 0]].append((ends[k, 1], weights[k]))
    distances, frontier = np.full(nodes, -1.0), [(0.0, 0)]
    while frontier:
        distance, node = heapq.heappop(frontier)
        if distances[node] < 0:
            distances[node] = distance
            for other, weight in links[node]:
                if distances[other] < 0:
                    heapq.heappush(frontier, (distance + weight, other))
    return distances
