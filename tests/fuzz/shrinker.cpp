#include <algorithm>
#include <regex>
#include <set>

#include "base/text.h"
#include "fuzz/generator.h"
#include "meshfuse/meshfuse.h"

namespace meshfuse {
namespace {

// The program with one match of the pattern replaced, for each match.
void add_edits(const std::string& program, const char* pattern, const std::string& replacement,
               std::vector<std::string>& edits) {
  const std::regex expression(pattern);
  for (std::sregex_iterator match(program.begin(), program.end(), expression), end; match != end;
       ++match)
    edits.push_back(program.substr(0, match->position()) + match->format(replacement) +
                    match->suffix().str());
}

// With an input in place of each value, which cuts off all that leads to it.
void add_inputs(const std::string& program, std::vector<std::string>& edits) {
  const std::regex assignment(R"(\n(\w+) = .*)");
  for (std::sregex_iterator match(program.begin(), program.end(), assignment), end; match != end;
       ++match) {
    const std::string name = (*match)[1];
    const std::string before = program.substr(0, match->position());
    try {
      const auto value =
          explain(Fusion::parse(before + match->str() + "\noutput " + name), {.ranks = 8})
              .values.at(name);
      edits.push_back(formatted("{}\ninput {}: {}{}{}", before, name, name_of(value.type),
                                bracketed(value.shape), match->suffix().str()));
      edits.push_back(before + match->str() + "\noutput " + name + "\n");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the fault may be in planning it.
    }
  }
}

std::vector<std::string> simpler_than(const std::string& program) {
  std::vector<std::string> edits;
  add_edits(program, R"(.+\n)", "", edits);
  add_inputs(program, edits);
  add_edits(program, R"( = \w+\(\[?(\w+)[,\]].*\))", " = $1", edits);
  add_edits(
      program,
      R"( (partial|order|halo|padding|strides|offset|ranks )[(\[][^)\]]*[)\]]| into \w+| on \w+\[[^\]]*\]|:balanced|:\w+\([^)]*\))",
      "", edits);
  // A size mostly stands in several places.
  const std::regex number(R"(\b\d+\b)");
  std::set<int64_t> numbers;
  for (std::sregex_iterator match(program.begin(), program.end(), number), end; match != end;
       ++match)
    numbers.insert(std::stoll(match->str().substr(0, 18)));
  for (auto each = numbers.rbegin(); each != numbers.rend() && *each > 2; ++each) {
    for (const int64_t smaller : {int64_t{2}, *each / 2, *each - 1})
      edits.push_back(std::regex_replace(program, std::regex(formatted(R"(\b{}\b)", *each)),
                                         std::to_string(smaller)));
  }
  return edits;
}

}  // namespace

std::string shrunk(std::string program,
                   const std::function<bool(const std::string&)>& still_fails) {
  for (std::set<std::string> tried = {program};;) {
    const std::vector<std::string> edits = simpler_than(program);
    const auto found = std::ranges::find_if(edits, [&](const std::string& edit) {
      return tried.insert(edit).second && still_fails(edit);
    });
    if (found == edits.end()) return program;
    program = *found;
  }
}

}  // namespace meshfuse
