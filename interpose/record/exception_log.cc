#include "interpose/record/exception_log.h"

#include <algorithm>

#include "interpose/base/clock.h"
#include "interpose/base/host_state.h"
#include "interpose/stacks/python_exception.h"

namespace ncclspy::preload {
namespace {

// A whole job may run inside a handler, so one object is read only this often in each period. Just
// once would not do, since the next exception may well get its address.
constexpr uint32_t kMostRereads = 16;
constexpr uint64_t kRereadPeriod = 100 * kMillisecond;

bool SaysTheSame(const segment::Exception& a, const segment::Exception& b) {
  return a.stack == b.stack && a.occasion == b.occasion && std::strcmp(a.type, b.type) == 0 &&
         std::strcmp(a.message, b.message) == 0;
}

}  // namespace

void ExceptionLog::Init(const SegmentFile& file, StackTable* stacks) {
  detail_ = ChosenExceptionDetail();
  records_ = file.table<segment::Exception>(segment::SectionKind::kExceptions);
  stacks_ = stacks;
}

bool ExceptionLog::NoteHandled(uint64_t& last_entered) {
  const void* exception = enabled() ? HandledException() : nullptr;
  if (exception == nullptr) return false;
  const Locked locked(mutex_);
  const uint64_t now = Now();
  if (exception != last_handled_ || now - period_began_ > kRereadPeriod) {
    last_handled_ = exception;
    period_began_ = now;
    reads_ = 0;
  }
  if (++reads_ <= kMostRereads) Add(exception, segment::Exception::kCall, now);
  last_entered = std::max(last_entered, now);
  return true;
}

void ExceptionLog::NoteEnding(const void* exception, segment::Exception::Occasion occasion) {
  if (!enabled() || exception == nullptr) return;
  const Locked locked(mutex_);
  Add(exception, occasion, Now());
}

void ExceptionLog::Add(const void* exception, segment::Exception::Occasion occasion, uint64_t now) {
  const KeepHostState keep;
  segment::Exception record = {.occasion = occasion, .time = now};
  if (!DescribeException(exception, detail_ == ExceptionDetail::kMessages, &record)) return;
  ReadTraceback(exception, &traceback_);
  if (traceback_.size != 0) record.stack = stacks_->Add(traceback_, nullptr).stack;
  if (occasion == segment::Exception::kCall && count_ != 0 &&
      SaysTheSame(record, records_.records[(count_ - 1) % records_.capacity]))
    return;
  Publish(records_.records[count_++ % records_.capacity], record);
}

}  // namespace ncclspy::preload
