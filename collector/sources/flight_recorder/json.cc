#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "collector/sources/flight_recorder/document.h"
#include "collector/sources/normalise.h"

namespace ncclspy::flight_recorder {
namespace {

// Its method names are those of nlohmann's SAX interface.
class JsonEvents {
 public:
  JsonEvents(Document& document, size_t input_size)
      : document_(document), input_size_(input_size) {}

  bool null() { return Push(Value(Value::Kind::kOther)); }
  bool boolean(bool value) { return Push(document_.NewNumber(value)); }
  bool number_integer(int64_t value) { return Push(document_.NewNumber(value)); }
  bool number_unsigned(uint64_t value) { return number_integer(static_cast<int64_t>(value)); }
  // Some tools write every number as 12.0. No fraction in a dump is of use.
  bool number_float(double value, const std::string& /*text*/) {
    const bool is_whole = std::trunc(value) == value && std::abs(value) < 0x1p63;
    return is_whole ? number_integer(static_cast<int64_t>(value)) : null();
  }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return null(); }
  bool string(const std::string& text) { return Push(document_.CopyText(text)); }
  bool key(const std::string& text) { return string(text); }
  bool start_object(size_t /*size*/) { return Open(); }
  bool start_array(size_t /*size*/) { return Open(); }
  bool end_object() { return Close(Value::Kind::kDict); }
  bool end_array() { return Close(Value::Kind::kList); }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    throw BadInput(position > input_size_ ? "it is cut short"
                                          : absl::StrCat("its JSON is corrupt at byte ", position));
  }

  Value root() const { return values_.back(); }

 private:
  bool Push(Value value) {
    CheckValueCount(values_.size());
    values_.push_back(value);
    return true;
  }

  bool Open() {
    if (starts_.size() == 1000) throw BadInput("it nests deeper than the limit of 1,000");
    starts_.push_back(values_.size());
    return true;
  }

  bool Close(Value::Kind kind) {
    const Value container = document_.NewContainer(kind);
    document_.Append(container, std::span(values_).subspan(starts_.back()));
    values_.resize(starts_.back());
    starts_.pop_back();
    return Push(container);
  }

  Document& document_;
  size_t input_size_;
  std::vector<Value> values_;
  std::vector<size_t> starts_;
};

}  // namespace

Document ParseJson(std::string_view bytes) {
  Document document(bytes.size());
  JsonEvents events(document, bytes.size());
  nlohmann::json::sax_parse(bytes.begin(), bytes.end(), &events);
  document.root = events.root();
  return document;
}

}  // namespace ncclspy::flight_recorder
