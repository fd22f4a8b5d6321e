#include <nanobind/stl/shared_ptr.h>

#include <algorithm>

#include "bindings.h"
#include "callbacks.h"
#include "conversions.h"
#include "group/group_round.h"
#include "tensorkeep/collective.h"

namespace tensorkeep::python {
namespace {

/// A Collective over a Python object like `_groups.Channel`.
class ChannelCollective : public Collective {
 public:
  explicit ChannelCollective(const nb::object& channel)
      : channel_(channel), rank_(nb::cast<int>(channel.attr("rank"))), size_(nb::cast<int>(channel.attr("size"))) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::vector<std::string> gather(std::string message) override {
    return call_python([&] {
      std::vector<std::string> messages;
      for (const nb::handle item : nb::list(call("gather", message))) {
        messages.push_back(copy_of(item));
      }
      return messages;
    });
  }

  std::string broadcast(std::string message) override {
    return call_python([&] { return copy_of(call("broadcast", message)); });
  }

 private:
  static std::string copy_of(nb::handle message) {
    const nb::bytes bytes(message);
    return {bytes.c_str(), bytes.size()};
  }

  nb::object call(const char* method, const std::string& message) const {
    return channel_.attr(method)(nb::bytes(message.data(), message.size()));
  }

  HeldObject channel_;
  int rank_;
  int size_;
};

}  // namespace

void bind_collective(nb::module_& module) {
  nb::class_<Collective>(module, "Collective")
      .def(nb::new_([](const nb::object& channel) -> std::shared_ptr<Collective> {
             return std::make_shared<ChannelCollective>(channel);
           }),
           nb::arg("channel"))
      .def_prop_ro("rank", &Collective::rank)
      .def_prop_ro("size", &Collective::size)
      .def("any", [](Collective& self, bool own) {
        const auto report = [own] { return own ? "yes" : ""; };
        const auto decide = [](const std::vector<std::string>& all) { return std::ranges::max(all); };
        return without_gil([&] { return !run_round(self, "asking whether to stop", report, decide).empty(); });
      });
}

}  // namespace tensorkeep::python
