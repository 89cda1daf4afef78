#include "grammar/formats.h"

#include <utility>

#include "base/format.h"

namespace tokspur {
namespace {

std::string date_pattern() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  return R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
         R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|([1-9]\d)" +
         fourth + "|[2468][048]00|[13579][26]00)-02-29)";
}

// As in RFC 3339, where no unit between two others may be left out.
std::string duration_pattern() {
  const auto units = [](char first, char second, char third) {
    return formatted("({0}{1}({0}{2}({0}{3})?)?|{0}{2}({0}{3})?|{0}{3})", R"(\d{1,9})", first,
                     second, third);
  };
  const std::string time = "T" + units('H', 'M', 'S');
  return "P(" + units('Y', 'M', 'D') + "(" + time + ")?|" + time + R"(|\d{1,9}W))";
}

// "::" stands for at least one of the eight groups, and an IPv4 address for the last two.
std::string ipv6_pattern(const std::string& ipv4) {
  const std::string group = "[0-9a-fA-F]{1,4}";
  std::string options = formatted("({0}:){{6}}({0}:{0}|{1})", group, ipv4);
  for (int before = 0; before <= 7; ++before) {
    options += before == 0 ? "|::" : formatted("|({}:){{{}}}:", group, before);
    if (before == 7) continue;
    options += formatted("(|({0}:){{0,{1}}}{0}", group, 6 - before);
    if (before <= 5) options += formatted("|({}:){{0,{}}}{}", group, 5 - before, ipv4);
    options += ")";
  }
  return "(" + options + ")";
}

// `letters` are those that an IRI has beyond ASCII.
std::string uri_pattern(std::string_view letters, const std::string& ipv6, bool may_be_relative) {
  const auto one_of = [&](std::string_view more) {
    return formatted(R"(([\w.~!$&'()*+,;={}{}-]|%[0-9a-fA-F]{{2}}))", more, letters);
  };
  const std::string path = one_of(":@/") + "*";
  const std::string rest = one_of(":@/?") + "*";
  const std::string host =
      formatted(R"(//({}+@)?({}*|\[{}\])(:\d{{1,4}})?(/{})?)", one_of(":"), one_of(""), ipv6, path);
  std::string start = formatted("[a-z][a-z0-9+.-]{{0,15}}:({}|/?{}{})", host, one_of(":@"), path);
  if (may_be_relative) {
    start += formatted("|{}|/({}{})?|{}+(/{})?|", host, one_of(":@"), path, one_of("@"), path);
  }
  return formatted(R"(({0})(\?{1})?(#{1})?)", start, rest);
}

}  // namespace

std::string format_pattern(std::string_view format) {
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = octet + R"((\.)" + octet + "){3}";
  const std::string ipv6 = ipv6_pattern(ipv4);
  const std::string_view letters = R"(\u00a0-\ud7ff)";
  const std::string pointer = "(/([^~/]|~[01])*)*";
  const std::pair<std::string_view, std::string> patterns[] = {
      {"date", date_pattern()},
      {"time", time},
      {"date-time", date_pattern() + "T" + time},
      {"duration", duration_pattern()},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"hostname", label + R"((\.)" + label + "){0,5}"},
      {"email", R"([\w%+-]{1,32}(\.[\w%+-]{1,32}){0,3}@)" + label + R"((\.)" + label + "){1,5}"},
      {"uri", uri_pattern("", ipv6, false)},
      {"uri-reference", uri_pattern("", ipv6, true)},
      {"iri", uri_pattern(letters, ipv6, false)},
      {"iri-reference", uri_pattern(letters, ipv6, true)},
      {"json-pointer", pointer},
      {"relative-json-pointer", R"((0|[1-9]\d{0,8})(#|)" + pointer + ")"}};
  for (const auto& [name, pattern] : patterns) {
    if (name == format) return "^" + pattern + "$";
  }
  return "";
}

}  // namespace tokspur
