#pragma once

#include <cstdint>

// The protocol by which ranks that map each other's memory take turns at it. The host runs this
// text, and kernels that meet get it in their source. docs/peer.md says why it is right.

namespace meshfuse {

constexpr int kMostPeers = 64;
constexpr int kMostWindows = 7;
// A signal is an epoch above a tag, which tells a rank's different meetings apart.
constexpr int kTagBits = 24;
constexpr int64_t kGraceNanoseconds = 1000000;
constexpr int64_t kGone = 0x7fffffffffffffff;

// What one peer tells a rank. Only that peer writes it.
struct PeerSlot {
  int64_t signal;
  int64_t windows[kMostWindows];
};

enum MeetingFault { kNoFault, kPeerIsLate, kPeerIsElsewhere, kPeerIsGone, kCalledOff };

// In the host's memory.
struct MeetingAlarm {
  int64_t is_called_off;
  // A MeetingFault times kMostPeers, plus the peer.
  int64_t fault;
  // The tags of the meeting at which that was, and of the peer's last signal.
  int64_t own_tag, their_tag;
};

// A rank has one, in its device's memory.
struct MeetingPlace {
  PeerSlot slots[kMostPeers];
  PeerSlot* slots_at_peers[kMostPeers];
  int64_t epochs[kMostPeers];
  int64_t is_broken;
  int64_t timeout_nanoseconds;
  // Whether a peer that has opened a meeting is sure to close it, as a thread is.
  int64_t peers_are_reliable;
  MeetingAlarm* alarm;
  unsigned blocks_done;
};

struct Meeting {
  // A buffer that the peers may use until the meeting closes.
  struct Window {
    int64_t address;
    // For each peer, how far from there it has mapped the buffer. Null if all see it there.
    const int64_t* shifts;
  };

  MeetingPlace* place;
  // A bit for each peer, the rank's own among them.
  uint64_t peers;
  int tag;
  int window_count;
  // Whether the rank gives up, and only waits for those that may be using its windows.
  int is_leaving;
  // Whether the windows are only loaded from.
  int only_loads;
  Window windows[kMostWindows];
};

template <class Processor>
inline bool break_off(const Meeting& meeting, int peer, int64_t signal, MeetingFault fault,
                      Processor& processor) {
  MeetingPlace& place = *meeting.place;
  if (processor.load(place.is_broken) == 0) {
    processor.store(place.alarm->own_tag, meeting.tag);
    processor.store(place.alarm->their_tag, signal & ((1 << kTagBits) - 1));
    processor.release(place.alarm->fault, int64_t{fault} * kMostPeers + peer);
  }
  processor.store(place.is_broken, 1);
  return false;
}

// Epochs are odd for opening, and even for closing.
template <class Processor>
inline bool await_peer(const Meeting& meeting, int peer, int64_t epoch, Processor& processor) {
  MeetingPlace& place = *meeting.place;
  const bool closes = epoch % 2 == 0;
  int64_t start = 0;
  for (unsigned polls = 1;; ++polls) {
    const int64_t signal = processor.acquire(place.slots[peer].signal);
    if (signal == kGone) return break_off(meeting, peer, signal, kPeerIsGone, processor);
    if (signal >> kTagBits >= epoch) {
      if (closes || (signal & ((1 << kTagBits) - 1)) == meeting.tag) return true;
      return break_off(meeting, peer, signal, kPeerIsElsewhere, processor);
    }
    if (polls % Processor::kEagerPolls != 0) continue;
    if (start == 0) start = processor.nanoseconds();
    const int64_t waited = processor.nanoseconds() - start;
    if (waited > place.timeout_nanoseconds)
      return break_off(meeting, peer, signal, kPeerIsLate, processor);
    const bool uses_windows = closes && signal >> kTagBits == epoch - 1;
    if (!(uses_windows && place.peers_are_reliable != 0) && processor.is_called_off(place))
      return break_off(meeting, peer, signal, kCalledOff, processor);
    processor.pause(waited);
  }
}

// In these two, the caller takes every `step`th peer from `first` on. The windows may be used once
// all callers have opened with success.
template <class Processor>
inline bool open_meeting(const Meeting& meeting, bool signals, int first, int step,
                         Processor& processor) {
  MeetingPlace& place = *meeting.place;
  if (first >= kMostPeers || meeting.peers >> first == 0) return true;
  const bool is_broken = processor.load(place.is_broken) != 0;
  for (int peer = first; signals && peer < kMostPeers; peer += step) {
    if ((meeting.peers >> peer & 1) == 0) continue;
    PeerSlot& slot = *place.slots_at_peers[peer];
    for (int k = 0; k < meeting.window_count; ++k) {
      const Meeting::Window& window = meeting.windows[k];
      slot.windows[k] = window.address + (window.shifts == nullptr ? 0 : window.shifts[peer]);
    }
    processor.release(slot.signal,
                      is_broken ? kGone : (place.epochs[peer] + 1) << kTagBits | meeting.tag);
  }
  if (is_broken) return false;
  for (int peer = first; peer < kMostPeers; peer += step) {
    if ((meeting.peers >> peer & 1) != 0 &&
        !await_peer(meeting, peer, place.epochs[peer] + 1, processor))
      return false;
  }
  return true;
}

// A caller that has opened a meeting which only loads, and knows that all its loads have been used,
// has nothing more to release.
template <class Processor>
inline void close_meeting(const Meeting& meeting, bool releases, int first, int step,
                          Processor& processor) {
  MeetingPlace& place = *meeting.place;
  if (meeting.is_leaving != 0) processor.store(place.is_broken, 1);
  const bool is_broken = processor.load(place.is_broken) != 0;
  for (int peer = first; peer < kMostPeers; peer += step) {
    if ((meeting.peers >> peer & 1) == 0) continue;
    place.epochs[peer] += 2;
    const int64_t signal = is_broken ? kGone : place.epochs[peer] << kTagBits | meeting.tag;
    int64_t& theirs = place.slots_at_peers[peer]->signal;
    releases ? processor.release(theirs, signal) : processor.follow_loads(theirs, signal);
  }
  // A peer that has just opened may not have seen that, so its signal is given time to arrive.
  for (const int64_t start = is_broken ? processor.nanoseconds() : 0;
       is_broken && processor.nanoseconds() - start < kGraceNanoseconds;)
    processor.pause(0);
  for (int peer = first; peer < kMostPeers; peer += step) {
    if ((meeting.peers >> peer & 1) == 0) continue;
    const int64_t epoch = place.epochs[peer];
    if (!is_broken || processor.acquire(place.slots[peer].signal) >> kTagBits == epoch - 1)
      await_peer(meeting, peer, epoch, processor);
  }
}

}  // namespace meshfuse
