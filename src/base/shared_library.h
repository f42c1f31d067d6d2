#pragma once

#include <dlfcn.h>

#include <string>

#include "meshfuse/error.h"

// Libraries that are large, or absent on some machines, are loaded when they are first used.
namespace meshfuse {

class SharedLibrary {
 public:
  /// It is never unloaded.
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) problem_ = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc's is.
  }

  void* handle() const { return handle_; }
  bool is_loaded() const { return handle_ != nullptr; }
  /// Empty if it and all the functions asked for were found.
  const std::string& problem() const { return problem_; }

  template <class Function>
  void find(Function& function, const char* name) {
    if (handle_ == nullptr) return;
    function = reinterpret_cast<Function>(dlsym(handle_, name));
    if (function == nullptr) problem_ = formatted("it lacks {}", name);
  }

 private:
  void* handle_;
  std::string problem_;
};

}  // namespace meshfuse

// For a list of function names, in a struct and in its constructor. A header may turn a name into
// that of its current version, here as at each call.
#define MF_DECLARE_FUNCTION(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
#define MF_QUOTE(name) #name
#define MF_FIND_FUNCTION(name) library.find(this->name, MF_QUOTE(name));

/// Defines `getter()`, which has the listed functions. It throws, with `context` before the cause,
/// if the file or one of them is missing.
#define MF_LAZY_LIBRARY(getter, FUNCTIONS, file, context)               \
  inline const auto& getter() {                                         \
    struct Functions {                                                  \
      FUNCTIONS(MF_DECLARE_FUNCTION)                                    \
      Functions() {                                                     \
        SharedLibrary library(file);                                    \
        FUNCTIONS(MF_FIND_FUNCTION)                                     \
        if (!library.problem().empty())                                 \
          throw Error(formatted("{}: {}", context, library.problem())); \
      }                                                                 \
    };                                                                  \
    static const Functions loaded;                                      \
    return loaded;                                                      \
  }
