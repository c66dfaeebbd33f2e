#include "flow/loop_count.h"

#include <algorithm>
#include <array>
#include <utility>

namespace plait::flow {

LoopCount::LoopCount(const Device& device, int64_t count, size_t inputs, std::vector<Carry> carries,
                     std::vector<size_t> collected, bool is_fed)
    : heap(device),
      given(inputs),
      staged(inputs),
      count_(count),
      carries_(std::move(carries)),
      collected_(std::move(collected)),
      stacks_(collected_.size()) {
  for (const Carry& carry : carries_) expect(carry.input < inputs);
  if (is_fed) feed.emplace();
}

void LoopCount::clear() noexcept {
  for (auto* values : {&given, &staged, &outputs, &stacks_}) {
    for (Value*& value : *values) heap.take(value);
  }
  if (feed) {
    feed->close();
    while (const auto item = feed->take()) {
      for (const Feed::Input& input : item->inputs) heap.release(input.value);
    }
  }
  heap.flush();
}

bool LoopCount::stage() {
  if (is_staged_ || steps_ == count_) return is_staged_;
  const auto item = feed ? feed->take() : Feed::Item{};
  if (!item) return false;
  for (size_t i = 0; i < given.size(); ++i) staged[i] = retain(given[i]);
  for (const Carry& carry : carries_) heap.take(given[carry.input]);
  for (const auto [position, value] : item->inputs) {
    heap.release(std::exchange(staged[position], value));
  }
  return is_staged_ = true;
}

void LoopCount::step(Call& call, Host& host) {
  call.run.poll(0);  // the wait for an item may have been long
  call.enter(staged, host);
  if (call.run.outcome.is_cancelled()) return;
  const auto results = call.results();
  for (size_t i = 0; i < collected_.size(); ++i) {
    expect(collected_[i] < results.size());
    collect(collected_[i], as_tensor(results[collected_[i]]), stacks_[i]);
  }
  is_staged_ = false;
  if (++steps_ < count_) {
    for (const auto [input, output] : carries_) {
      expect(output < results.size());
      heap.release(std::exchange(given[input], retain(results[output])));
    }
    return;
  }
  outputs.assign(results.begin(), results.end());
  std::ranges::fill(results, nullptr);
  for (size_t i = 0; i < collected_.size(); ++i) {
    heap.release(std::exchange(outputs[collected_[i]], std::exchange(stacks_[i], nullptr)));
  }
}

void LoopCount::collect(size_t output, const Tensor& tensor, Value*& stack) {
  if (!stack) {
    expect(tensor.rank < kMaxAxes);
    std::array<int64_t, kMaxAxes> shape{count_};
    std::ranges::copy(tensor.shape(), shape.begin() + 1);
    stack = heap.tensor(tensor.dtype, std::span(shape).first(tensor.rank + 1)).release();
  }
  const Tensor& rows = as_tensor(stack);
  if (rows.dtype != tensor.dtype || !std::ranges::equal(rows.shape().subspan(1), tensor.shape())) {
    throw Failure{Failure::Kind::kUnequalSteps, {static_cast<int64_t>(output), 0}};
  }
  heap.device.copy(rows.data + steps_ * tensor.bytes, host_data(tensor), tensor.bytes);
}

}  // namespace plait::flow
