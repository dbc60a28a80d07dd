// An audit library for glibc's loader (LD_AUDIT). It answers each search for ONNX Runtime's library with ours, which
// lies beside it. Unlike a search path or a preloaded library, that also wins over an RPATH and over a whole path.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp,
                     // readability-identifier-naming)
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

static char ours[PATH_MAX];

static const char* name_in(const char* path) {
  const char* const slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

static int matches(const char* pattern, const char* path) { return fnmatch(pattern, name_in(path), 0) == 0; }

EXPORTED unsigned la_version(unsigned version) {
  Dl_info self;
  if (dladdr(ours, &self) == 0) return 0;
  const int folder_length = (int)(name_in(self.dli_fname) - self.dli_fname);
  snprintf(ours, sizeof(ours), "%.*slibonnxruntime.so", folder_length, self.dli_fname);
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

// A wheel that carries the library puts a hash in its name.
// NOLINTNEXTLINE(readability-non-const-parameter)
EXPORTED char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  (void)cookie;
  const int is_wanted = matches("libonnxruntime.so*", name) || matches("libonnxruntime-????????.so*", name);
  return flag == LA_SER_ORIG && is_wanted ? ours : (char*)name;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
EXPORTED unsigned la_objopen(struct link_map* map, Lmid_t lmid, uintptr_t* cookie) {
  (void)lmid;
  (void)cookie;
  if (matches("onnxruntime_pybind11_state*", map->l_name))
    fprintf(stderr,
            "ferrule: warning: ONNX Runtime itself has been loaded, and what calls it does not run on Ferrule: %s\n",
            map->l_name);
  return 0;
}
