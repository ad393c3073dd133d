#include "bindings/bindings.hpp"
#include "data/arrow_text.hpp"

namespace countmix {
namespace {

// The codes, renumbered if the levels are sorted, and the levels.
template <class Char>
py::object codes_and_levels(Array<Code>& codes, const TextCoder<Char>& coder, bool sort) {
  py::list levels(coder.size());
  std::vector<Code> renumbered(coder.size() + 1, -1);
  for (Code place = 0; const Code code : coder.order(sort)) {
    levels[place] = py::cast(coder.level(code));
    renumbered[code + 1] = place++;
  }
  Code* data = codes.mutable_data();
  for (Index i = 0, size = codes.size(); i < size; ++i) data[i] = renumbered[data[i] + 1];
  return py::make_tuple(codes, levels);
}

py::object code_arrow_text(const py::object& column, bool sort) {
  const py::object capsule = column.attr("__arrow_c_stream__")();
  auto* stream = PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream");
  if (!stream) throw py::error_already_set();
  const auto rows = static_cast<Index>(py::len(column));
  Array<Code> codes(rows);
  Code* data = codes.mutable_data();
  TextCoder<char> coder;
  const bool is_text = released(1, [&](Workers&) {
    return arrow::code_stream(*static_cast<arrow::Stream*>(stream), rows, coder, data);
  });
  return is_text ? codes_and_levels(codes, coder, sort) : py::none();
}

// `text_at` gets the address of a row's element.
template <class Char, class TextAt>
py::object code_elements(const py::array& array, const TextAt& text_at) {
  Array<Code> codes(array.size());
  TextCoder<Char> coder;
  const auto* first = static_cast<const char*>(array.data());
  const auto text_of = [&, stride = array.strides(0)](Index row) {
    return text_at(first + row * stride);
  };
  coder.code(array.size(), text_of, codes.mutable_data());
  return codes_and_levels(codes, coder, true);
}

py::object code_numpy_text(const py::array& array) {
  const char kind = array.dtype().kind();
  if (array.ndim() != 1 || (kind != 'O' && kind != 'U') ||
      !array.attr("flags").attr("aligned").cast<bool>())
    throw py::value_error("not an aligned column of text");
  if (kind == 'U') {
    const auto width = static_cast<std::size_t>(array.itemsize()) / sizeof(char32_t);
    return code_elements<char32_t>(array, [&](const char* element) {
      const std::u32string_view padded(reinterpret_cast<const char32_t*>(element), width);
      return padded.substr(0, padded.find_last_not_of(U'\0') + 1);
    });
  }
  return code_elements<char>(array, [](const char* element) -> std::optional<std::string_view> {
    PyObject* object = *reinterpret_cast<PyObject* const*>(element);
    if (!object || !PyUnicode_Check(object)) return std::nullopt;
    Py_ssize_t length = 0;
    const char* text = PyUnicode_AsUTF8AndSize(object, &length);
    if (!text) throw py::error_already_set();
    return std::string_view(text, length);
  });
}

}  // namespace

void bind_text(py::module_& module) {
  using namespace py::literals;
  module.def("code_arrow_text", &code_arrow_text, "column"_a, "sort"_a);
  module.def("code_numpy_text", &code_numpy_text, "array"_a);
}

}  // namespace countmix
