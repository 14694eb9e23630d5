package gateway

import "time"

// A replica whose engine has hung may still answer /health, list its models and refuse bad requests. Only calls that need
// generation show whether it works. So only those set a replica aside, and bring it back: now and then it gets one as a trial.

// callResult is what a call showed of its replica's health.
type callResult int

const (
	// inconclusive is a call that shows nothing, such as one that was refused.
	inconclusive callResult = iota
	served
	// failed is a server's error, or a broken connection.
	failed
	// stalled is a call that was aborted, or that had long been silent when its client left.
	stalled
)

const (
	// defaultLongSilence is many times the gap between two tokens, and less than
	// clients' time limits. Healthy calls can be as silent, which maxStalls allows for.
	defaultLongSilence = 3 * time.Second
	// maxStalls with no call served between them set a replica aside.
	maxStalls = 3
	// trialPeriod is the time between trials. Each costs a client its call while the replica has hung.
	trialPeriod = 15 * time.Second
	// suspectFailures in a row make a replica the second choice. A replica that fails at once is never busy, and would otherwise
	// get all the calls. A single failure may be the client's fault.
	suspectFailures = 3
)

// result says what a call showed of its replica, given how the call ended.
func (c *call) result(failure *problem, left bool) callResult {
	switch {
	case failure != nil && isServerFault(failure.status):
		return failed
	case failure != nil || c.api == nil || c.pool == nil:
		return inconclusive
	case c.answer.aborted && !c.pool.isNewAbort(c.replica, c.arrival):
		return inconclusive
	case c.answer.aborted:
		return stalled
	case !left:
		return served
	case !c.upload.arrived(): // The replica was still waiting for the client.
		return inconclusive
	case c.silence() >= c.longSilence:
		return stalled
	case c.answer.hadOutput:
		return served
	}
	return inconclusive
}

// isNewAbort reports whether a call began after its replica's last abort. An RL loop aborts all calls at once to update the
// weights, which counts as one.
func (p *pool) isNewAbort(r *replica, began time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r == nil || began.Before(r.lastAbort) {
		return false
	}
	r.lastAbort = time.Now()
	return true
}

// silence is how long the replica had given nothing when the gateway last listened to it.
func (c *call) silence() time.Duration {
	if c.answer.now.IsZero() {
		return c.answer.pace.silence(time.Now())
	}
	return c.answer.pace.silence(c.answer.now)
}

// note counts a call that has ended. The pool's lock must be held.
func (r *replica) note(result callResult) {
	switch result {
	case inconclusive:
		r.failures = 0
	case served:
		r.failures, r.stalls = 0, 0
	case failed:
		r.failures++
	case stalled:
		r.stalls++
		r.nextTrial = time.Now().Add(trialPeriod)
	}
}

// A replica's condition is one of these. The lower is the better.
const (
	healthy = iota
	suspect
	setAside
	isDown
)

// condition ranks a replica for a call. Only a traced call can be a trial.
func (r *replica) condition(traced bool) int {
	switch {
	case r.down:
		return isDown
	case r.stalls >= maxStalls && (!traced || time.Now().Before(r.nextTrial)):
		return setAside
	case r.failures >= suspectFailures:
		return suspect
	}
	return healthy
}
