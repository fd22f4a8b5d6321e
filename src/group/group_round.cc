#include "group/group_round.h"

#include <fmt/core.h>

#include <exception>

#include "core/text.h"
#include "group/messages.h"

namespace tensorkeep {
namespace {

/// The last byte of every message. A payload comes first, so that it need not be moved.
enum class RoundOutcome : char { kFine, kNotFound, kCorrupt, kMismatch, kInvalidArgument, kUnsupported, kIo };

std::string with_outcome(std::string payload, RoundOutcome outcome) {
  payload += static_cast<char>(outcome);
  return payload;
}

std::string encode_round_failure(const std::exception_ptr& failure) {
  const auto encode = [](RoundOutcome outcome, const char* text, int error_number = 0) {
    return with_outcome(encode_texts({text, std::to_string(error_number)}), outcome);
  };
  try {
    std::rethrow_exception(failure);
  } catch (const NotFoundError& error) {
    return encode(RoundOutcome::kNotFound, error.what());
  } catch (const CorruptError& error) {
    return encode(RoundOutcome::kCorrupt, error.what());
  } catch (const MismatchError& error) {
    return encode(RoundOutcome::kMismatch, error.what());
  } catch (const InvalidArgumentError& error) {
    return encode(RoundOutcome::kInvalidArgument, error.what());
  } catch (const UnsupportedError& error) {
    return encode(RoundOutcome::kUnsupported, error.what());
  } catch (const IoError& error) {
    return encode(RoundOutcome::kIo, error.what(), error.error_number());
  } catch (const std::exception& error) {
    return encode(RoundOutcome::kIo, error.what());
  } catch (...) {
    return encode(RoundOutcome::kIo, "cancelled");
  }
}

/// Leaves only the payload in `message`, or throws the failure that it carries. `sender` is named unless negative.
void unwrap_round_message(std::string& message, int sender) {
  if (message.empty()) {
    throw IoError("the group delivered an empty message");
  }
  const auto outcome = static_cast<RoundOutcome>(message.back());
  message.pop_back();
  if (outcome == RoundOutcome::kFine) {
    return;
  }
  const std::vector<std::string> failure = decode_texts(message, 2);
  const int error_number = std::stoi(failure[1]);
  const std::string text = sender < 0 ? failure[0] : fmt::format("rank {} failed: {}", sender, failure[0]);
  switch (outcome) {
    case RoundOutcome::kNotFound:
      throw NotFoundError(text);
    case RoundOutcome::kCorrupt:
      throw CorruptError(text);
    case RoundOutcome::kMismatch:
      throw MismatchError(text);
    case RoundOutcome::kInvalidArgument:
      throw InvalidArgumentError(text);
    case RoundOutcome::kUnsupported:
      throw UnsupportedError(text);
    default:
      throw IoError(text, error_number);
  }
}

void unwrap_reports(std::vector<std::string>& reports, const std::string& step_suffix, std::string_view step) {
  for (int rank = 0; std::string & report : reports) {
    unwrap_round_message(report, rank);
    if (!report.ends_with(step_suffix)) {
      throw InvalidArgumentError(fmt::format(
          "rank {} is out of step with rank 0, which is at {}; all ranks must make the same calls in the same order",
          rank, quote(step)));
    }
    report.resize(report.size() - step_suffix.size());
    ++rank;
  }
}

template <typename Call>
auto through_group(const Call& call) {
  try {
    return call();
  } catch (const IoError& error) {
    throw LostContactError(error.what(), error.error_number());
  }
}

/// Runs `action`, and keeps what it throws in `failure` unless that holds an earlier exception.
template <typename Action>
std::string message_from(const Action& action, std::exception_ptr& failure) {
  try {
    return with_outcome(action(), RoundOutcome::kFine);
  } catch (...) {
    failure = failure ? failure : std::current_exception();
    return encode_round_failure(std::current_exception());
  }
}

}  // namespace

std::string run_round(Collective& group, std::string_view step, const std::function<std::string()>& report,
                      const std::function<std::string(std::vector<std::string> reports)>& decide) {
  const std::string step_suffix = '\0' + std::string(step);
  std::exception_ptr failure;
  std::string own = message_from([&] { return report() + step_suffix; }, failure);
  const auto gather = [&] { return through_group([&] { return group.gather(std::move(own)); }); };

  std::string decision;
  if (group.rank() == 0) {
    // A failed gather is broadcast too, so that the ranks that are left need not wait for their timeout.
    const auto gather_and_decide = [&] {
      std::vector<std::string> reports = gather();
      unwrap_reports(reports, step_suffix, step);
      return decide(std::move(reports));
    };
    decision = message_from(gather_and_decide, failure);
  }
  try {
    if (group.rank() != 0) {
      gather();
    }
    decision = through_group([&] { return group.broadcast(std::move(decision)); });
  } catch (const LostContactError&) {
    if (!failure) {
      throw;
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
  unwrap_round_message(decision, -1);
  return decision;
}

}  // namespace tensorkeep
