#include "platform/numbers.h"

#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>

#if defined(__APPLE__)
#include <xlocale.h>
#endif

#include "platform/fork.h"

namespace tensorkeep {

std::from_chars_result parse_double(std::string_view text, double& value) {
  // strtod_l would also take leading space, a plus sign and hexadecimal, so it sees nothing from such a character on.
  const std::string number(
      text.substr(0, text.starts_with('+') ? 0 : text.find_first_not_of("+-.0123456789EeINFATYinfaty")));
  const locale_t plain = process_wide([] {
    const ForkDelay delay;
    return newlocale(LC_ALL_MASK, "C", nullptr);
  });
  char* end = nullptr;
  errno = 0;
  const double parsed = strtod_l(number.c_str(), &end, plain);
  const char* rest = text.data() + (end - number.c_str());
  if (rest == text.data()) {
    return {rest, std::errc::invalid_argument};
  }
  // A subnormal result sets ERANGE too.
  if (errno == ERANGE && (parsed == 0 || std::isinf(parsed))) {
    return {rest, std::errc::result_out_of_range};
  }
  value = parsed;
  return {rest, std::errc()};
}

}  // namespace tensorkeep
