#include "python_bindings/extension/number_site.h"

#include "frontend/replay/tape.h"

namespace braze::python {

using internal::HostNumber;

PyObject* NumberSite::get() const {
  if (!holder) return value.ptr();
  if (PyCell_Check(holder.ptr())) return PyCell_GET(holder.ptr());
  if (PyDict_Check(holder.ptr())) return PyDict_GetItem(holder.ptr(), key.ptr());
  const Py_ssize_t index = PyLong_AsSsize_t(key.ptr());
  return index < PyList_GET_SIZE(holder.ptr()) ? PyList_GET_ITEM(holder.ptr(), index) : nullptr;
}

void NumberSite::set(py::handle object) const {
  int status = 0;
  if (PyCell_Check(holder.ptr())) {
    status = PyCell_Set(holder.ptr(), object.ptr());
  } else if (PyDict_Check(holder.ptr())) {
    status = PyDict_SetItem(holder.ptr(), key.ptr(), object.ptr());
  } else {
    status = PyList_SetItem(holder.ptr(), PyLong_AsSsize_t(key.ptr()), object.inc_ref().ptr());
  }
  if (status != 0) throw py::error_already_set();
}

void add_numbers(PyObject* value, std::vector<HostNumber>& numbers) {
  for (PyObject* item : numbers_of(value)) numbers.push_back(number_in(item).value_or(HostNumber()));
}

void update_sites(std::span<const NumberSite> sites,
                  c10::function_ref<std::vector<HostNumber>(std::span<const HostNumber>)> update) {
  std::vector<HostNumber> present;
  for (const NumberSite& site : sites)
    add_numbers(has_numbers_like(site.get(), site.value.ptr()) ? site.get() : site.value.ptr(), present);
  const std::vector<HostNumber> finals = update(present);
  // Another thread has changed the length of a list.
  if (finals.size() != present.size()) return;
  std::map<PyObject*, py::object> replacements;
  size_t end = 0;
  for (const NumberSite& site : sites) {
    const size_t first = std::exchange(end, end + site.size());
    const std::span numbers = std::span(finals).subspan(first, site.size());
    if (std::ranges::equal(numbers, std::span(present).subspan(first, site.size()), internal::same_bits,
                           &HostNumber::value, &HostNumber::value))
      continue;
    if (!site.holds_several()) {
      site.set(object_for(numbers.front()));
      continue;
    }
    py::list items;
    for (const HostNumber number : numbers) items.append(object_for(number));
    py::object value = PyList_CheckExact(site.value.ptr()) ? py::object(items) : py::tuple(items);
    // Sites that have shared a list go on to share one.
    const py::object& shared = replacements.try_emplace(site.value.ptr(), value).first->second;
    site.set(shared.equal(value) && PyList_CheckExact(value.ptr()) ? shared : value);
  }
}

}  // namespace braze::python
