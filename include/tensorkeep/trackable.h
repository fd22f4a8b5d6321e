#pragma once

#include <complex>
#include <concepts>
#include <functional>
#include <map>
#include <ranges>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tensorkeep/object_graph.h"
#include "tensorkeep/tensor.h"
#include "tensorkeep/variable.h"

namespace tensorkeep::train {

class Tracker;

/// Any type that names its parts. `track` is called afresh for every save and restore.
///
///     struct Dense {
///       std::vector<float> kernel, bias;
///       void track(Tracker& tracker) {
///         tracker.add("kernel", view_of(kernel, {inputs, outputs}));
///         tracker.add("bias", bias);
///       }
///     };
template <typename T>
concept Trackable = requires(T& object, Tracker& tracker) {
  object.track(tracker);
};

namespace detail {

template <typename T>
concept Element =
    !std::is_const_v<T> && (std::is_arithmetic_v<T> || std::same_as<T, std::string> ||
                            std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>);

template <typename T>
concept Elements = !Element<T> && !Trackable<T> && std::ranges::contiguous_range<T> &&
                   Element<std::remove_reference_t<std::ranges::range_reference_t<T>>>;

template <typename T>
concept Container = !Element<T> && !Elements<T> && !Trackable<T> && std::ranges::forward_range<T>;

template <typename T>
concept Nullable = !Trackable<T> && !std::ranges::range<T> && requires(T & holder) {
  *holder;
  static_cast<bool>(holder);
};

}  // namespace detail

/// Refers to a part of the program's state, which must outlive it. These convert to an Object:
///
/// - a Trackable;
/// - as a variable: a Variable, a view, a Tensor, a number or string, or a vector, array or span of those elements;
/// - any other container of objects, whose edges are "0", "1"..., or the keys if it maps strings;
/// - a pointer, smart pointer or optional that holds an object. An empty one is left out.
///
/// Two references to the same memory are one object, which is stored once.
class Object {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Object(const Variable& variable);
  Object(Tensor& tensor);

  /// With `part_of`, the view is this process's box of a larger tensor.
  Object(MutableTensorView view, ShapeAndSlice part_of = {});

  template <Trackable T>
  Object(T& object) : Object(&object, typeid(T), [&object](Tracker& tracker) { object.track(tracker); }) {}

  template <detail::Element T>
  Object(T& scalar) : Object(MutableTensorView{dtype_of<T>(), {}, &scalar}) {}

  template <detail::Elements T>
  Object(T& values) : look_([&values] { return Found{.value = view_of(values)}; }) {}

  template <detail::Container T>
  Object(T& container);

  template <detail::Nullable T>
  Object(T& holder) : look_([&holder] { return holder ? Object(*holder).look_() : Found{.absent = true}; }) {}
  // NOLINTEND(google-explicit-constructor)

  /// A variable that takes whatever shape is stored. Its dtype must still match.
  static Object resizable(Tensor& tensor);

  /// A variable of one axis that takes whatever number of elements is stored.
  template <detail::Element T>
  static Object resizable(std::vector<T>& values) {
    const auto assign = [&values](const Tensor& stored) {
      values.assign(stored.values<T>().begin(), stored.values<T>().end());
    };
    return Object([&values, assign] { return Found{.address = &values, .value = view_of(values), .assign = assign}; });
  }

  /// Whether both refer to the same thing at this moment.
  friend bool operator==(const Object& a, const Object& b) { return a.look_().identity() == b.look_().identity(); }

 private:
  friend class Slots;
  friend class TrackedObjects;

  using Identity = std::tuple<const void*, std::size_t, Shape, Strides>;

  /// What the reference leads to at one moment: a variable unless it has `track`.
  struct Found {
    bool absent = false;
    const void* address = nullptr;
    std::size_t type = 0;
    std::function<void(Tracker&)> track{};
    MutableTensorView value{};
    std::string name = "Variable";
    ShapeAndSlice part_of{};
    std::function<void(const Tensor&)> assign{};

    Identity identity() const;
  };

  explicit Object(std::function<Found()> look) : look_(std::move(look)) {}
  Object(const void* address, const std::type_info& type, std::function<void(Tracker&)> track);

  std::function<Found()> look_;
};

/// An optimizer's state about each of its variables, such as Adam's moments. A slot is saved if its variable is, and a
/// restore creates the slots that it finds.
///
/// A variable is known by where its elements lie, so they must not move.
class Slots {
 public:
  /// The slot `name` of `variable`, which starts as zeros of the variable's dtype and shape. It never moves.
  /// Throws InvalidArgumentError if `variable` is not a variable.
  Tensor& get(const Object& variable, const std::string& name);

  /// Null if there is no such slot yet.
  Tensor* find(const Object& variable, const std::string& name);

 private:
  friend class TrackedObjects;

  /// The shape is left out, so that a vector and a view of it as a matrix have the same slots.
  using Place = std::pair<const void*, std::int64_t>;
  static Place place_of(const Object::Found& variable);

  std::map<std::pair<Place, std::string>, Tensor> slots_;
};

/// Receives the parts of one Trackable.
class Tracker {
 public:
  /// Adds the edge `name`. Children are visited in the order added.
  void add(std::string name, Object child) { children_.emplace_back(std::move(name), std::move(child)); }

  /// Adds a variable that is no object of its own, under the key `PATH/.ATTRIBUTES/<name><suffix>`. An attribute may
  /// have several, as TensorFlow's hash tables have "table" with "-keys" and "-values".
  void add_attribute(std::string name, Object variable, std::string suffix = "") {
    attributes_.emplace_back(std::move(name), std::move(suffix), std::move(variable));
  }

  /// Makes the object an optimizer.
  void set_slots(Slots& slots) { slots_ = &slots; }

 private:
  friend class TrackedObjects;
  Tracker() = default;

  std::vector<std::pair<std::string, Object>> children_;
  std::vector<std::tuple<std::string, std::string, Object>> attributes_;
  Slots* slots_ = nullptr;
};

template <detail::Container T>
Object::Object(T& container)
    : Object(&container, typeid(T), [&container](Tracker& tracker) {
        [[maybe_unused]] std::size_t position = 0;
        for (auto& item : container) {
          if constexpr (requires { typename T::mapped_type; }) {
            tracker.add(item.first, item.second);
          } else {
            tracker.add(std::to_string(position++), item);
          }
        }
      }) {}

/// The objects that a root leads to, as a save would record them.
struct ObjectListing {
  /// Ids, paths, slots and keys.
  ObjectGraph graph;
  /// One for each node.
  std::vector<Object> objects;
};

/// Throws InvalidArgumentError if an object has two edges of one name, and UnsupportedError for a slot that is also a
/// child of something.
ObjectListing list_objects(const Object& root);

}  // namespace tensorkeep::train
