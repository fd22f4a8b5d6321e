#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "bindings.h"
#include "conversions.h"
#include "tensorkeep/arithmetic.h"
#include "tensorkeep/history.h"
#include "tensorkeep/listing.h"
#include "tensorkeep/repair.h"

/// Results go to Python as tuples, in the order of the fields of the classes in _reports.py.
namespace tensorkeep::python {
namespace {

template <typename Items, typename Convert>
nb::list list_of_converted(const Items& items, const Convert& convert) {
  nb::list converted;
  for (const auto& item : items) {
    converted.append(convert(item));
  }
  return converted;
}

nb::object info_fields(const TensorInfo* tensor) {
  return tensor == nullptr ? nb::none()
                           : nb::object(nb::make_tuple(name_to_python(tensor->name), dtype_name(tensor->dtype),
                                                       shape_to_python(tensor->shape), tensor->bytes));
}

nb::object statistics_fields(const std::optional<Statistics>& found) {
  return !found ? nb::none()
                : nb::object(nb::make_tuple(found->minimum, found->maximum, found->mean, found->deviation, found->zeros,
                                            found->nans, found->infinities));
}

nb::tuple total_fields(const Total& total) { return nb::make_tuple(total.tensors, total.elements, total.bytes); }

nb::tuple listing_fields(const Listing& listing) {
  nb::list tensors;
  for (std::size_t index = 0; index < listing.tensors.size(); ++index) {
    const bool has_digest = !listing.sha256.empty() && !listing.sha256[index].empty();
    tensors.append(nb::make_tuple(
        info_fields(listing.tensors[index]), listing.roles.empty() ? std::nullopt : std::optional(listing.roles[index]),
        statistics_fields(listing.statistics.empty() ? std::nullopt : listing.statistics[index]),
        has_digest ? std::optional<std::string_view>(listing.sha256[index]) : std::nullopt,
        name_to_python(listing.readable_names.empty() ? listing.tensors[index]->name : listing.readable_names[index])));
  }
  const auto with_role = [](const Total& total) { return nb::make_tuple(total.role, total_fields(total)); };
  return nb::make_tuple(path_to_python(listing.checkpoint.path()), format_name(listing.checkpoint.format()), tensors,
                        total_fields(listing.total), list_of_converted(listing.by_role, with_role));
}

nb::tuple verification_fields(const Verification& report) {
  const auto problem_fields = [](const Problem& problem) {
    return nb::make_tuple(problem_kind_name(problem.kind), path_to_python(problem.file),
                          name_to_python(problem.description), name_to_python(problem.next_step),
                          list_of_converted(problem.tensors, name_to_python),
                          list_of_converted(problem.readable_names, name_to_python),
                          list_of_converted(problem.shared_with, path_to_python));
  };
  return nb::make_tuple(path_to_python(report.path), format_name(report.format), report.tensors, report.intact,
                        report.intact_bytes, report.unchecked, list_of_converted(report.problems, problem_fields));
}

nb::tuple difference_fields(const TensorDifference& found) {
  const std::optional<ValueDifference>& values = found.values;
  return nb::make_tuple(
      name_to_python(found.name()), name_to_python(found.readable_name), info_fields(found.a), info_fields(found.b),
      values ? nb::make_tuple(values->differing, values->largest, values->largest_relative, values->position)
             : nb::tuple());
}

nb::tuple call_list_tensors(nb::handle path, nb::handle include, nb::handle exclude, bool roles, bool statistics,
                            bool sha256, std::optional<int> threads) {
  const std::string typed = path_from_python(path);
  const ListOptions options{io_options(threads),
                            texts_from_python(include, name_from_python),
                            texts_from_python(exclude, name_from_python),
                            roles,
                            statistics,
                            sha256};
  return listing_fields(without_gil([&] { return list_tensors(typed, options); }));
}

nb::tuple call_verify(nb::handle path, bool finite, std::optional<int> threads) {
  const std::string typed = path_from_python(path);
  const VerifyOptions options{io_options(threads), finite};
  return verification_fields(without_gil([&] { return verify(typed, options); }));
}

nb::tuple call_salvage(nb::handle source, nb::handle destination, bool force, std::optional<int> threads) {
  const std::string from = path_from_python(source);
  const std::string to = path_from_python(destination);
  const SalvageOptions options{io_options(threads), force};
  const Salvage result = without_gil([&] { return salvage(from, to, options); });
  return nb::make_tuple(path_to_python(result.path), verification_fields(result.source),
                        list_of_converted(result.lost, name_to_python));
}

nb::list call_tidy(nb::handle folder, bool apply, std::optional<double> older_than_minutes) {
  const std::string typed = path_from_python(folder);
  TidyOptions options{io_options(), apply};
  options.older_than_minutes = older_than_minutes.value_or(options.older_than_minutes);
  return list_of_converted(without_gil([&] { return tidy(typed, options); }), [](const TidyStep& step) {
    return nb::make_tuple(tidy_action_name(step.action), path_to_python(step.path), name_to_python(step.reason),
                          step.bytes);
  });
}

nb::tuple call_diff(nb::handle a, nb::handle b, double atol, double rtol, bool ignore_dtypes, nb::handle include,
                    nb::handle exclude, std::optional<int> threads) {
  const std::string first = path_from_python(a);
  const std::string second = path_from_python(b);
  const DiffOptions options{io_options(threads),
                            atol,
                            rtol,
                            ignore_dtypes,
                            texts_from_python(include, name_from_python),
                            texts_from_python(exclude, name_from_python)};
  const Diff result = without_gil([&] { return diff(first, second, options); });
  return nb::make_tuple(list_of_converted(result.differences, difference_fields), result.agreeing, result.largest,
                        result.skipped);
}

nb::tuple call_average(nb::handle sources, nb::handle destination, int last, nb::handle include, nb::handle exclude,
                       bool force, bool durable, std::optional<int> threads) {
  const std::vector<std::string> from = texts_from_python(sources, path_from_python);
  const std::string to = path_from_python(destination);
  const AverageOptions options{io_options(threads),
                               last,
                               texts_from_python(include, name_from_python),
                               texts_from_python(exclude, name_from_python),
                               force,
                               durable};
  const Average result = without_gil([&] { return average(from, to, options); });
  return nb::make_tuple(path_to_python(result.path), list_of_converted(result.sources, path_to_python), result.averaged,
                        result.copied);
}

nb::object weight_statistics_fields(const std::optional<WeightStatistics>& found) {
  const auto name = [](const std::string& text) {
    return text.empty() ? nb::none() : nb::object(name_to_python(text));
  };
  return !found ? nb::none()
                : nb::object(nb::make_tuple(found->norm, found->non_finite, found->change, name(found->moved_most),
                                            name(found->moved_most_weight), found->blew_up));
}

nb::list call_history(nb::handle folder, bool statistics, nb::handle html, bool force, std::optional<int> threads) {
  const std::string typed = path_from_python(folder);
  const HistoryOptions options{io_options(threads), statistics, html.is_none() ? "" : path_from_python(html), force};
  return list_of_converted(without_gil([&] { return history(typed, options); }), [](const HistoryEntry& entry) {
    return nb::make_tuple(path_to_python(entry.path), entry.step, entry.time, entry.bytes, entry.metric, entry.pinned,
                          name_to_python(entry.metadata), weight_statistics_fields(entry.statistics),
                          entry.shared_bytes);
  });
}

}  // namespace

void bind_inspection(nb::module_& module) {
  using nb::arg;
  module.def("list_tensors", call_list_tensors, arg("path"), arg("include"), arg("exclude"), arg("roles"),
             arg("statistics"), arg("sha256"), arg("threads").none());
  module.def("verify", call_verify, arg("path"), arg("finite"), arg("threads").none());
  module.def("salvage", call_salvage, arg("source"), arg("destination"), arg("force"), arg("threads").none());
  module.def("tidy", call_tidy, arg("folder"), arg("apply"), arg("older_than_minutes").none());
  module.def("diff", call_diff, arg("a"), arg("b"), arg("atol"), arg("rtol"), arg("ignore_dtypes"), arg("include"),
             arg("exclude"), arg("threads").none());
  module.def("average", call_average, arg("sources"), arg("destination"), arg("last"), arg("include"), arg("exclude"),
             arg("force"), arg("durable"), arg("threads").none());
  module.def("history", call_history, arg("folder"), arg("statistics"), arg("html").none(), arg("force"),
             arg("threads").none());

  module.def("describe_dtype", [](std::string_view name) {
    const std::optional<DType> dtype = dtype_from_name(name);
    return dtype ? nb::make_tuple(static_cast<int>(*dtype), dtype_to_python(*dtype))
                 : nb::make_tuple(0, dtype_to_python(DType::kString));
  });
}

}  // namespace tensorkeep::python
