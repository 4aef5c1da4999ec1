#pragma once

#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

namespace ncclspy {

// A list that many ranks have in common. Copies share it until one is edited.
template <typename Value>
class SharedList {
 public:
  using value_type = Value;
  using const_iterator = const Value*;

  SharedList() = default;
  SharedList(std::vector<Value> values)
      : values_(std::make_shared<std::vector<Value>>(std::move(values))) {}
  SharedList(std::initializer_list<Value> values) : SharedList(std::vector<Value>(values)) {}

  const Value* begin() const { return values_ != nullptr ? values_->data() : nullptr; }
  const Value* end() const { return begin() + size(); }
  size_t size() const { return values_ != nullptr ? values_->size() : 0; }
  bool empty() const { return size() == 0; }
  const Value& operator[](size_t position) const { return (*values_)[position]; }

  std::vector<Value>& Edit() {
    if (values_.use_count() != 1) values_ = std::make_shared<std::vector<Value>>(begin(), end());
    return *values_;
  }

 private:
  std::shared_ptr<std::vector<Value>> values_;
};

}  // namespace ncclspy
