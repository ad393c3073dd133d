// Says which build of the core this processor can run, without loading either.
#include <Python.h>

PyMODINIT_FUNC PyInit__cpu() {
  static PyModuleDef definition{
      PyModuleDef_HEAD_INIT, "_cpu", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
#if defined(COUNTMIX_HAS_AVX2_BUILD)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  const bool has_avx2 = false;
#endif
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddIntConstant(module, "has_avx2", has_avx2) < 0) Py_CLEAR(module);
  return module;
}
