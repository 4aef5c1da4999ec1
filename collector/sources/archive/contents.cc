#include "collector/sources/archive/contents.h"

#include <algorithm>
#include <cstring>

namespace ncclspy {

// As ListFolder at each level. A slash sorts first, so that "a/z" precedes "a.log".
bool ArchiveContents::FolderOrder::operator()(const std::string& a, const std::string& b) const {
  const auto key = [](std::string path) {
    std::ranges::replace(path, '/', '\1');
    return path;
  };
  return strverscmp(key(a).c_str(), key(b).c_str()) < 0;
}

InputFile& ArchiveContents::Add(const std::string& path) {
  if (const auto replaced = held_.extract(path)) room_ += replaced.mapped().size();
  return members_[path] = {.path = path, .found_in_folder = true, .is_stream = true};
}

void ArchiveContents::HoldLog(InputFile& member, ByteStream& bytes, ReadLog read) {
  if (bytes.declared_size() <= room_) {
    const std::string_view text = bytes.Peek(room_ + 1);
    if (text.size() <= room_) {
      room_ -= text.size();
      held_[member.path] = text;
      member.problem = bytes.problem();
      return;
    }
  }
  while (!held_.empty() && FolderOrder()(held_.begin()->first, member.path)) ReadFirstHeld(read);
  NoteRead(member.path);
  read(member, bytes);
}

std::vector<InputFile> ArchiveContents::Finish(ReadLog read) {
  while (!held_.empty()) ReadFirstHeld(read);
  std::vector<InputFile> members;
  members.reserve(members_.size());
  while (!members_.empty())
    members.push_back(std::move(members_.extract(members_.begin()).mapped()));
  return members;
}

void ArchiveContents::ReadFirstHeld(ReadLog read) {
  const auto log = held_.extract(held_.begin());
  room_ += log.mapped().size();
  NoteRead(log.key());
  MemoryStream bytes(log.mapped());
  read(members_[log.key()], bytes);
}

void ArchiveContents::NoteRead(const std::string& path) {
  read_out_of_order_ |= FolderOrder()(path, last_read_);
  last_read_ = path;
}

}  // namespace ncclspy
