// Keeps the bytes that a failing super-kernel hands to Python, under a number that its Failure has.
#pragma once

#include <cstdint>
#include <string>

namespace plait {

// Returns the number. Only the latest few thousand are kept: a failure that another has overtaken
// is never asked for.
int64_t keep_spilled(std::string bytes);
// Empty if the number is not known.
std::string take_spilled(int64_t number);

}  // namespace plait
