#include "tools/common/pairing.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/text.h"
#include "tools/common/enclosing_objects.h"

namespace tensorkeep {
namespace {

using Pairs = std::vector<std::pair<std::size_t, std::size_t>>;

/// One of the two checkpoints.
struct PairingSide {
  const Description& tensors;
  std::vector<std::optional<std::size_t>>& partner;
  std::vector<bool> is_free;
  /// The path of the object that stands for the other side's root, with a closing slash, if there is one.
  std::string root{};

  /// The free tensors for which `chosen` is true.
  template <typename Chosen>
  std::vector<std::size_t> free_tensors(const Chosen& chosen) const {
    std::vector<std::size_t> found;
    for (std::size_t tensor = 0; tensor < is_free.size(); ++tensor) {
      if (is_free[tensor] && chosen(tensor)) {
        found.push_back(tensor);
      }
    }
    return found;
  }

  std::vector<std::size_t> free_weights() const {
    return free_tensors([&](std::size_t tensor) { return tensors.is_weight(tensor); });
  }

  /// `path` as seen from `root`; empty if it lies elsewhere.
  std::string from_root(std::string_view path) const {
    return std::string(path.starts_with(root) ? path.substr(root.size()) : "");
  }
};

/// Gives a tensor the text to pair it by, or an empty one to pass it over.
using Labeller = std::function<std::string(const PairingSide&, std::size_t)>;

std::string route_of(const PairingSide& side, std::size_t tensor) {
  const ObjectPlace* place = side.tensors.place(tensor);
  return place == nullptr || side.tensors.purpose(tensor).weight ? "" : place->route;
}

std::string weight_route_of(const PairingSide& side, std::size_t tensor) {
  return side.tensors.is_weight(tensor) ? side.from_root(route_of(side, tensor)) : "";
}

/// A name with no layer in it, such as "kernel", is too common to tell anything.
std::string own_name_of(const PairingSide& side, std::size_t tensor) {
  const ObjectPlace* place = side.tensors.place(tensor);
  const bool is_telling =
      place != nullptr && side.tensors.is_weight(tensor) && place->own_name.find('/') != std::string::npos;
  return is_telling ? place->own_name : "";
}

std::string plain_path_of(const PairingSide& side, std::size_t tensor) {
  const ObjectPlace* place = side.tensors.place(tensor);
  return place != nullptr ? unescaped_path(place->route) : side.tensors.name(tensor);
}

class Pairer {
 public:
  Pairer(const Description& a, const Description& b, const std::function<bool(std::size_t)>& takes_part)
      : result_{std::vector<std::optional<std::size_t>>(a.size()),
                std::vector<std::optional<std::size_t>>(b.size()),
                {}},
        a_{a, result_.b_of_a, std::vector<bool>(a.size())},
        b_{b, result_.a_of_b, std::vector<bool>(b.size())} {
    for (PairingSide* side : {&a_, &b_}) {
      for (std::size_t tensor = 0; tensor < side->tensors.size(); ++tensor) {
        side->is_free[tensor] =
            !side->tensors.purpose(tensor).is_copy && (side == &b_ || !takes_part || takes_part(tensor));
      }
    }
  }

  Pairing run() && {
    const bool has_two_graphs = a_.tensors.objects() != nullptr && b_.tensors.objects() != nullptr;
    if (has_two_graphs) {
      pair_weights_of_graphs();
      pair_state_of_graphs();
    }
    pair_by_spelling(a_, b_);
    pair_by_spelling(b_, a_);
    if (!has_two_graphs && (a_.tensors.has_names() || b_.tensors.has_names())) {
      pair_within_object();
      pair_tied_weights(a_, b_);
      pair_tied_weights(b_, a_);
      doubt_shifted_numbers();
    }
    return std::move(result_);
  }

 private:
  void take(const Pairs& pairs) {
    for (const auto& [in_a, in_b] : pairs) {
      if (a_.is_free[in_a] && b_.is_free[in_b]) {
        a_.partner[in_a] = in_b;
        b_.partner[in_b] = in_a;
        a_.is_free[in_a] = b_.is_free[in_b] = false;
      }
    }
  }

  /// The free tensors that share a label which no other on either side has.
  Pairs match(const Labeller& label_of) const {
    const auto labelled = [&](const PairingSide& side) {
      std::unordered_map<std::string, std::optional<std::size_t>> tensors;
      for (std::size_t tensor = 0; tensor < side.is_free.size(); ++tensor) {
        if (std::string label = side.is_free[tensor] ? label_of(side, tensor) : ""; !label.empty()) {
          if (const auto [entry, is_new] = tensors.emplace(std::move(label), tensor); !is_new) {
            entry->second.reset();
          }
        }
      }
      return tensors;
    };
    const auto in_b = labelled(b_);
    Pairs pairs;
    for (const auto& [label, tensor] : labelled(a_)) {
      if (const auto found = in_b.find(label); tensor && found != in_b.end() && found->second) {
        pairs.emplace_back(*tensor, found->second.value());
      }
    }
    std::ranges::sort(pairs);
    return pairs;
  }

  /// One side may hold as an object what is the other's root, as a checkpoint does the model of its SavedModel. Returns
  /// the reason if that could be one of several objects.
  std::optional<std::string> find_root(const Labeller& path_of) {
    const auto paths = [&](const PairingSide& side) {
      std::vector<std::string> all;
      for (const std::size_t tensor : side.free_weights()) {
        all.push_back(path_of(side, tensor));
      }
      return all;
    };
    for (const auto& [outer, inner] : {std::pair(&a_, &b_), std::pair(&b_, &a_)}) {
      const std::vector<std::string> objects = outer->tensors.has_names()
                                                   ? find_enclosing_objects(paths(*outer), paths(*inner))
                                                   : std::vector<std::string>();
      if (objects.size() > 1) {
        return fits_several(objects, outer->tensors);
      }
      if (!objects.empty()) {
        outer->root = objects[0];
        break;
      }
    }
    return std::nullopt;
  }

  void doubt_free_weights(std::string reason) {
    Pairing::Doubt doubt{a_.free_weights(), b_.free_weights(), std::move(reason)};
    if (!doubt.in_a.empty() && !doubt.in_b.empty()) {
      result_.doubts.push_back(std::move(doubt));
    }
  }

  /// Whether `pairs` give every weight of one side a counterpart of its shape.
  bool account_for_all(const Pairs& pairs) const {
    return pairs.size() == std::min(a_.free_weights().size(), b_.free_weights().size()) &&
           std::ranges::all_of(pairs, [&](const auto& pair) {
             return a_.tensors.info(pair.first).shape == b_.tensors.info(pair.second).shape;
           });
  }

  std::vector<Pairing::Doubt> contradictions(const Pairs& by_route, const Pairs& by_name) const {
    const std::map<std::size_t, std::size_t> b_by_route(by_route.begin(), by_route.end());
    std::map<std::size_t, std::size_t> a_by_route;
    for (const auto& [in_a, in_b] : by_route) {
      a_by_route.emplace(in_b, in_a);
    }
    std::vector<Pairing::Doubt> doubts;
    for (const auto& [in_a, in_b] : by_name) {
      const auto other_b = b_by_route.find(in_a);
      const auto other_a = a_by_route.find(in_b);
      const std::size_t first = other_a == a_by_route.end() ? in_a : other_a->second;
      const std::size_t second = other_b == b_by_route.end() ? in_b : other_b->second;
      if (first != in_a || second != in_b) {
        doubts.push_back(
            {{in_a, first},
             {in_b, second},
             fmt::format("{} is at {} in the first and at {} in the second, and one of them has {} in the "
                         "other's place",
                         quote(own_name_of(a_, in_a)), quote(route_of(a_, in_a)), quote(route_of(b_, in_b)),
                         quote(second != in_b ? b_.tensors.name(second) : a_.tensors.name(first)))});
      }
    }
    return doubts;
  }

  void pair_weights_of_graphs() {
    const std::optional<std::string> unclear_root = match(weight_route_of).empty() ? find_root(route_of) : std::nullopt;
    const Pairs by_route = match(weight_route_of);
    const Pairs by_name = match(own_name_of);
    std::vector<Pairing::Doubt> doubts = contradictions(by_route, by_name);
    const bool routes_fit = account_for_all(by_route);
    const bool names_fit = account_for_all(by_name);
    const bool routes_are_positions = std::ranges::all_of(by_route, [&](const auto& pair) {
      return a_.tensors.place(pair.first)->is_listed || b_.tensors.place(pair.second)->is_listed;
    });
    const bool only_numbers_differ = std::ranges::all_of(by_route, [&](const auto& pair) {
      return without_numbering(own_name_of(a_, pair.first)) == without_numbering(own_name_of(b_, pair.second));
    });
    if (names_fit && (!routes_fit || routes_are_positions)) {
      take(by_name);
    } else if (routes_fit && only_numbers_differ && !names_fit) {
      take(by_route);
    } else {
      result_.doubts = std::move(doubts);
      take(by_name);
      take(by_route);
    }
    if (unclear_root) {
      doubt_free_weights(*unclear_root);
    } else if (by_route.empty()) {
      doubt_shifted_numbers();
    }
  }

  /// What an optimizer keeps, by what it is to the optimizer and by the pair that its weight is in.
  std::string part_of(const PairingSide& side, std::size_t tensor) const {
    const ObjectPlace* place = side.tensors.place(tensor);
    const std::optional<std::size_t> weight = side.tensors.purpose(tensor).weight;
    if (place == nullptr || place->optimizer.empty() || !weight) {
      return place == nullptr || place->optimizer.empty() ? "" : place->part;
    }
    const std::optional<std::size_t> partner = side.partner[*weight];
    return partner ? fmt::format("{} of {}", place->part, &side == &a_ ? *weight : *partner) : "";
  }

  void pair_state_of_graphs() {
    const auto other_route_of = [](const PairingSide& side, std::size_t tensor) {
      return side.tensors.is_weight(tensor) ? "" : route_of(side, tensor);
    };
    take(match([&](const PairingSide& side, std::size_t tensor) {
      const std::string part = part_of(side, tensor);
      return part.empty() ? "" : fmt::format("{}//{}", side.tensors.place(tensor)->optimizer, part);
    }));
    take(match(
        [&](const PairingSide& side, std::size_t tensor) { return side.from_root(other_route_of(side, tensor)); }));
    take(match(other_route_of));
    // A model's only optimizer is the same one, whatever it is called.
    take(match([&](const PairingSide& side, std::size_t tensor) { return part_of(side, tensor); }));
    // Where only one side says which weight a slot is for, its position is all that there is to go by.
    Pairs by_position = match([](const PairingSide& side, std::size_t tensor) {
      const ObjectPlace* place = side.tensors.place(tensor);
      return place == nullptr || place->optimizer.empty() ? "" : place->route;
    });
    std::erase_if(by_position, [&](const auto& pair) {
      return a_.tensors.purpose(pair.first).weight && b_.tensors.purpose(pair.second).weight;
    });
    take(by_position);
  }

  /// Pairs the tensors of `plain` that are outside any graph.
  void pair_by_spelling(const PairingSide& plain, const PairingSide& other) {
    const std::vector<std::size_t> tensors =
        plain.free_tensors([&](std::size_t tensor) { return plain.tensors.place(tensor) == nullptr; });
    for (const bool by_key : {false, true}) {
      Pairs pairs;
      for (const std::size_t tensor : tensors) {
        const std::string& spelling = by_key ? plain.tensors.info(tensor).name : plain.tensors.name(tensor);
        if (const std::optional<std::size_t> found =
                plain.is_free[tensor] ? other.tensors.find(spelling) : std::nullopt) {
          pairs.push_back(&plain == &a_ ? std::pair(tensor, *found) : std::pair(*found, tensor));
        }
      }
      take(pairs);
    }
  }

  /// An export of one object has the names within it.
  void pair_within_object() {
    const auto is_paired_weight = [&](std::size_t tensor) {
      return a_.partner[tensor] && a_.tensors.is_weight(tensor);
    };
    for (std::size_t tensor = 0; tensor < a_.partner.size(); ++tensor) {
      if (is_paired_weight(tensor)) {
        return;
      }
    }
    if (const std::optional<std::string> unclear_root = find_root(plain_path_of)) {
      doubt_free_weights(*unclear_root);
      return;
    }
    take(
        match([](const PairingSide& side, std::size_t tensor) { return side.from_root(plain_path_of(side, tensor)); }));
  }

  static void pair_tied_weights(PairingSide& plain, PairingSide& other) {
    for (const std::size_t tensor : plain.free_weights()) {
      const std::optional<std::size_t> found = other.tensors.find(other.root + plain.tensors.name(tensor));
      const ObjectPlace* place = found ? other.tensors.place(*found) : nullptr;
      if (place != nullptr && !place->tied_paths.empty() && (other.is_free[*found] || other.partner[*found])) {
        plain.partner[tensor] = found;
        other.partner[*found] = other.partner[*found].value_or(tensor);
        plain.is_free[tensor] = other.is_free[*found] = false;
      }
    }
  }

  /// If one side is left with "dense/kernel" and the other with "dense_2/kernel", then the "dense_1/kernel" that both
  /// have is probably not the same layer.
  void doubt_shifted_numbers() {
    const auto left_over = [](const PairingSide& side) {
      std::unordered_map<std::string, std::size_t> stems;
      for (const std::size_t tensor : side.free_weights()) {
        stems.emplace(without_numbering(side.tensors.name(tensor)), tensor);
      }
      return stems;
    };
    const auto in_a = left_over(a_);
    const auto in_b = left_over(b_);
    for (std::size_t tensor = 0; !in_a.empty() && !in_b.empty() && tensor < a_.partner.size(); ++tensor) {
      const std::string stem = without_numbering(a_.tensors.name(tensor));
      const std::optional<std::size_t> partner = a_.partner[tensor];
      if (partner && in_a.contains(stem) && in_b.contains(stem)) {
        result_.doubts.push_back(
            {{tensor},
             {*partner},
             fmt::format("{} may be another layer in each, since only the first has {} and only the second {}",
                         quote(a_.tensors.name(tensor)), quote(a_.tensors.name(in_a.at(stem))),
                         quote(b_.tensors.name(in_b.at(stem))))});
      }
    }
  }

  Pairing result_;
  PairingSide a_;
  PairingSide b_;
};

}  // namespace

Pairing pair_tensors(const Description& a, const Description& b, const std::function<bool(std::size_t)>& takes_part) {
  return Pairer(a, b, takes_part).run();
}

void refuse_doubts(const Pairing& pairing, const Description& a, const Description& b, const NameFilter& filter) {
  constexpr std::size_t kMostReasons = 5;
  const auto keeps_any = [&](const Description& side, const std::vector<std::size_t>& tensors) {
    return std::ranges::any_of(tensors, [&](std::size_t tensor) { return side.is_kept(filter, tensor); });
  };
  std::string reasons;
  std::size_t count = 0;
  for (const Pairing::Doubt& doubt : pairing.doubts) {
    if ((keeps_any(a, doubt.in_a) || keeps_any(b, doubt.in_b)) && ++count <= kMostReasons) {
      reasons += "\n  " + doubt.reason;
    }
  }
  if (count > 0) {
    throw MismatchError(
        fmt::format("it is in doubt which tensor of {} is which of {}:{}{}\nExclude these tensors, or settle their "
                    "names first with "
                    "`tensorkeep convert` and its --from or --rename",
                    a.reader().path(), b.reader().path(), reasons,
                    count > kMostReasons ? fmt::format("\n  and {} more", count - kMostReasons) : ""));
  }
}

}  // namespace tensorkeep
