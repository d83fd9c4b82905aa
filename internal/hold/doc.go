// Package hold makes the callers of a failing target wait together.
//
// A scope is the calls of one credential, or of all, that share a verb and a
// path or a prefix of it. A hold is the waiting that is imposed on one scope. It
// has three parts:
//
//   - The detector (detector.go) weighs outcomes, and trips when calls in a scope
//     keep failing. The [Set] of a target starts a hold on the narrowest such scope.
//   - The controller (controller.go) guesses when the server will take the next
//     attempt, and gives out turns. It takes the time as an argument.
//   - The queue (queue.go) decides whose turn it is.
//
// The controller can guess wrong, and a wrong guess cuts off the evidence that
// would correct it. So rules.go bounds the harm, whatever the guess. Every number
// is in tuning.go, with its reason.
//
// # States
//
//	           trips          a probe passes
//	resting ---------> probing --------------> draining   after 503s or timeouts
//	  ^  |              ^   |
//	  |  |      refusals|   |a probe passes
//	  |  |      in a row|   v
//	  |  +------------> pacing <-------------> bursting   after 429s
//	  |  the rest ends    |                       |
//	  +-------------------+-----------------------+ the pace is of no use
//
// The detector also sends pacing and draining back to probing, on an outage. Probing
// goes to resting if its failures show that the pace before it was of no use.
// A hold is on in every state but resting, and ends once nobody has had to wait.
//
// Probing sends one attempt at a time. If a quota stays shut for long, it is
// taken for a window: the next probes close in on one period after it opened,
// and the pace rises quickly to use the window up.
//
// Draining lets the backlog back through a window of attempts in flight that grows
// until latency rises. New calls go at once, unless the server times out again.
//
// Pacing adds to the rate with each attempt, and takes a share off at each
// refusal. Processes that share a quota are refused in proportion to their rates,
// so the faster are cut more often, and all converge on equal parts.
//
// Bursting tests a pace that is refused often, once. It sends a few attempts
// together. If the server takes many, it refuses at random and has no rate to find.
//
// Resting leaves calls to their own backoff. A client that does not pace takes
// whatever a pace leaves, and a server that refuses at random cuts a pace without
// end. Both show as a rate that falls while refusals go on, compared with how calls
// fared unpaced (sample.go). Rests end at round times on the wall clock, so that
// the processes of a fleet start pacing together, each at the rate that it was
// just served. A slow first pace is also compared with one short rest, the audit.
//
// # What it can't tell
//
// To one process, a fleet that paces looks like one mild rival that doesn't, or
// like a server that refuses a few calls at random. They differ only in how far its
// own rate falls. So a pool of workers may keep a pace that is slower than no pace
// would be, down to the floors in tuning.go. And a process that joins a large fleet
// late may rest, and drive the others to rest, until their rests end together.
package hold
