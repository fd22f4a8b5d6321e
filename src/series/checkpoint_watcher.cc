#include <algorithm>
#include <thread>
#include <utility>

#include "core/errors.h"
#include "core/parallel.h"
#include "tensorkeep/checkpoint_manager.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::train {
namespace {

using WatchClock = std::chrono::steady_clock;
using WatchSeconds = std::chrono::duration<double>;

constexpr WatchSeconds kWatchPeriod{1};

void pause_watching(WatchClock::time_point since, WatchSeconds length, const IoOptions& io) {
  for (WatchSeconds left; (left = length - (WatchClock::now() - since)) > WatchSeconds::zero();) {
    std::this_thread::sleep_for(std::min<WatchSeconds>(left, kReportInterval));
    if (io.progress) {
      io.progress(0, 0);
    }
  }
}

}  // namespace

CheckpointWatcher::CheckpointWatcher(std::string directory, WatchOptions options)
    : directory_(std::move(directory)), options_(std::move(options)) {
  for (const WatchSeconds time : {options_.min_interval, options_.timeout.value_or(WatchSeconds::zero())}) {
    if (!(time.count() >= 0)) {
      throw InvalidArgumentError("an interval or a timeout must be 0 seconds or more");
    }
  }
}

std::optional<std::string> CheckpointWatcher::next() {
  if (last_) {
    pause_watching(last_time_, options_.min_interval, options_.io);
  }
  for (WatchClock::time_point start = WatchClock::now();;) {
    if (std::optional<std::string> latest = look(); latest && latest != last_) {
      last_time_ = WatchClock::now();
      return last_ = std::move(latest);
    }
    const WatchClock::time_point now = WatchClock::now();
    const WatchSeconds left = options_.timeout ? *options_.timeout - WatchSeconds(now - start) : kWatchPeriod;
    if (left > WatchSeconds::zero()) {
      pause_watching(now, std::min(left, kWatchPeriod), options_.io);
    } else if (!options_.timeout_fn || options_.timeout_fn()) {
      return std::nullopt;
    } else {
      start = WatchClock::now();
    }
  }
}

std::optional<std::string> CheckpointWatcher::look() {
  StateFileOptions state_file{.io = options_.io};
  // What is wrong with a folder is worth saying once, not once a second.
  state_file.io.warn = [&](const std::string& message) {
    if (std::exchange(last_warning_, message) != message) {
      warn(options_.io, message);
    }
  };
  return latest_checkpoint(directory_, state_file);
}

}  // namespace tensorkeep::train
