#include "accelerator/resident.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>
#include <utility>

namespace plait {
namespace {

constexpr int64_t kKernelAlignment = 16;  // what kernels assume of an input

}  // namespace

Account::~Account() {
  if (!is_limited()) return;
  device.tidy([&] {
    while (!members_.empty()) members_.front()->leave_account();
  });
}

std::shared_ptr<DeviceMemory> Account::allocate(int64_t bytes) {
  const int64_t capacity = capacity_for(bytes);
  return std::make_shared<DeviceMemory>(device, capacity, limit - held_ - capacity);
}

void Account::make_room(int64_t room, std::span<Resident* const> spared) {
  const std::unordered_set<Resident*> kept(spared.begin(), spared.end());
  int64_t others = held_;
  for (Resident* resident : kept) others -= resident->account_ == this ? resident->capacity() : 0;
  for (auto next = members_.begin(); next != members_.end() && others > room;) {
    if (Resident* resident = *next++; !kept.contains(resident)) {
      others -= resident->capacity();
      resident->evict();
    }
  }
}

Resident::Resident(Accelerator& device, Origin origin, int64_t bytes, char* home, Loan loan)
    : device_(device.shared_from_this()),
      origin_(origin),
      bytes_(bytes),
      home_(home),
      loan_(std::move(loan)),
      is_at_home_(origin == Origin::kHost || origin == Origin::kWeight) {
  if (origin != Origin::kLent) return;
  is_on_device_ = true;
  if (loan_.offset % kKernelAlignment == 0) {
    memory_ = loan_.memory;
    return;
  }
  memory_ = std::make_shared<DeviceMemory>(device, capacity(), INT64_MAX);
  device.copy(start(), device.for_compute(loan_.memory->extent) + loan_.offset, bytes_);
}

Resident::~Resident() {
  if (origin_ == Origin::kLent && !spill_) return;  // it is in no account, so it needs no turn
  device_->tidy([&] {
    leave_account();
    memory_.reset();
    if (spill_) device_->pinned.give(std::move(spill_));
  });
}

void Resident::leave_account() noexcept {
  if (!account_) return;
  account_->members_.erase(place_);
  std::exchange(account_, nullptr)->held_ -= capacity();
}

void Resident::fetch(Lane lane, Account& account) {
  if (origin_ == Origin::kWeight) {
    if (!memory_) memory_ = device_->weight(home_, bytes_);
    is_on_device_ = true;
    return;
  }
  if (!memory_) memory_ = account.allocate(bytes_);
  if (account.is_limited() && is_counted()) {
    leave_account();
    place_ = account.members_.insert(account.members_.end(), this);
    (account_ = &account)->held_ += capacity();
  }
  if (is_on_device_) return;
  if (is_in_spill_) {
    device_->exchange(lane, Direction::kToDevice, memory_->extent, offset(), spill_, bytes_);
  } else if (is_at_home_) {
    device_->upload(lane, memory_->extent, offset(), home_, bytes_);
  }
  is_on_device_ = true;
}

char* Resident::address(Account& account) {
  fetch(Lane::kCompute, account);
  return start();
}

bool Resident::save(Lane lane) {
  if (is_at_home_) return false;
  if (is_in_spill_) return true;
  if (!spill_) spill_ = device_->pinned.take(capacity());
  device_->exchange(lane, Direction::kToHost, memory_->extent, offset(), spill_, bytes_);
  return is_in_spill_ = true;
}

void Resident::evict() {
  save(Lane::kTransfer);
  discard();
}

void Resident::discard() {
  leave_account();
  memory_.reset();
  is_on_device_ = false;
}

char* Resident::on_host() {
  Marker copied;
  {
    const Accelerator::Turn turn(*device_);
    save(Lane::kCompute);
    // A spill that is also the home may be on its way to the device, and must not change yet.
    if (is_at_home_ && (home_ != spill_.address || !spill_.busy)) return home_;
    copied = spill_.busy;
  }
  if (copied) device_->wait(copied);
  const Accelerator::Turn turn(*device_);
  if (spill_.busy == copied) spill_.busy.reset();
  if (!home_) home_ = spill_.address;
  if (!is_at_home_ && home_ != spill_.address) std::memcpy(home_, spill_.address, bytes_);
  is_at_home_ = true;
  return home_;
}

void Resident::write_back(Account& account) {
  if (origin_ != Origin::kLent) return void(on_host());
  const Accelerator::Turn turn(*device_);
  const char* current = address(account);
  if (is_in_loan()) return;
  device_->copy(device_->for_compute(loan_.memory->extent) + loan_.offset, current, bytes_);
}

std::shared_ptr<DeviceMemory> Resident::hand_over(bool is_dying, Account& account) {
  const char* current = address(account);
  if (is_dying && is_counted()) {
    leave_account();
    return std::move(memory_);
  }
  auto copy = account.allocate(bytes_);
  device_->copy(device_->for_compute(copy->extent), current, bytes_);
  return copy;
}

}  // namespace plait
