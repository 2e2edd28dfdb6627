#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/fd.h"
#include "proto/shim_channel.h"

/// Passes hints to fard, with no lock and no descriptor. Each call keeps errno, and succeeds at
/// once in a process that is not attached.
namespace far::shim::hints {

/// Returns false if the ring is full.
bool post(Hint::Kind kind, PageRange range);
/// Returns how many of the addresses were taken.
std::size_t post_fetches(std::span<const void* const> addresses, std::size_t size);
/// It is dropped if the ring is nearly full.
void post_sample(Hint::Kind kind, PageRange sample);
bool post_phase(std::string_view name);
/// Posts the hint, if any, that madvise's `advice` stands for.
void on_advice(PageRange range, int advice);

/// Rings the bell, whether or not there are hints.
void wake_evictor(const Channel& channel);
/// For the evictor, which nudges fard whenever the bell has rung.
Fd open_bell();
void silence(const Fd& bell);

}  // namespace far::shim::hints
