#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tensorkeep/collective.h"
#include "tensorkeep/error.h"

namespace tensorkeep::test {

/// Ranks that are threads. One that has returned or been cut off is gone, and a call that needs it throws IoError.
class ThreadGroup {
 public:
  using Body = std::function<void(int rank, const std::shared_ptr<Collective>& group)>;

  explicit ThreadGroup(int size) : ranks_(size) {}

  /// Makes `rank` vanish from the group instead of making its gather or broadcast number `call`, from 0.
  void cut_off(int rank, int call) { ranks_[rank].calls_left = call; }

  /// Runs `body` on every rank, and returns what each one threw.
  std::vector<std::exception_ptr> run(const Body& body) {
    std::vector<std::exception_ptr> failures(ranks_.size());
    std::vector<std::jthread> threads;
    threads.reserve(ranks_.size());
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      threads.emplace_back([&, rank] {
        try {
          body(rank, std::make_shared<Member>(*this, rank));
        } catch (...) {
          failures[rank] = std::current_exception();
        }
        leave(rank);
      });
    }
    threads.clear();
    return failures;
  }

  std::size_t bytes_sent() const { return bytes_sent_; }

 private:
  struct Rank {
    std::deque<std::string> to_first;
    std::deque<std::string> from_first;
    int calls_left = -1;
    bool gone = false;
  };

  class Member : public Collective {
   public:
    Member(ThreadGroup& group, int rank) : group_(group), rank_(rank) {}

    int rank() const override { return rank_; }
    int size() const override { return static_cast<int>(group_.ranks_.size()); }

    std::vector<std::string> gather(std::string message) override {
      group_.count_call(rank_);
      group_.send(group_.ranks_[rank_].to_first, std::move(message));
      std::vector<std::string> messages;
      for (int rank = 0; rank_ == 0 && rank < size(); ++rank) {
        messages.push_back(group_.receive(group_.ranks_[rank].to_first, rank));
      }
      return messages;
    }

    std::string broadcast(std::string message) override {
      group_.count_call(rank_);
      for (int rank = 0; rank_ == 0 && rank < size(); ++rank) {
        group_.send(group_.ranks_[rank].from_first, message);
      }
      return group_.receive(group_.ranks_[rank_].from_first, 0);
    }

   private:
    ThreadGroup& group_;
    int rank_;
  };

  void count_call(int rank) {
    if (ranks_[rank].calls_left == 0) {
      leave(rank);
      throw IoError("this rank was cut off");
    }
    --ranks_[rank].calls_left;
  }

  void leave(int rank) {
    const std::lock_guard lock(mutex_);
    ranks_[rank].gone = true;
    changed_.notify_all();
  }

  void send(std::deque<std::string>& queue, std::string message) {
    const std::lock_guard lock(mutex_);
    bytes_sent_ += message.size();
    queue.push_back(std::move(message));
    changed_.notify_all();
  }

  std::string receive(std::deque<std::string>& queue, int sender) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !queue.empty() || ranks_[sender].gone; });
    if (queue.empty()) {
      throw IoError("rank " + std::to_string(sender) + " is gone");
    }
    std::string message = std::move(queue.front());
    queue.pop_front();
    return message;
  }

  std::vector<Rank> ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t bytes_sent_ = 0;
};

}  // namespace tensorkeep::test
