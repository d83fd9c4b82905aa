package limit

import (
	"slices"

	"github.com/retry/retry/quota"
)

// Replace replaces the limits. If one is bad, it changes nothing and returns an error that starts
// with the field's name. store may be nil.
func (l *Limiter) Replace(limits []quota.Limit, store quota.Store) error {
	next, err := newTable(l, limits, store)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.current.Load(); old != nil {
		next.inherit(old)
		for _, q := range old.queues {
			q.Front.Wake()
		}
	}
	if len(limits) == 0 {
		next = nil
	}
	l.current.Store(next)
	return nil
}

func (l *table) replaced() bool { return l.current.Load() != l }

// inherit gives each limit the use of the old one that it is most like.
func (l *table) inherit(old *table) {
	free, heirs := slices.Clone(old.limits), bitset(0)
	for _, like := range [...]func(a, b *declared) bool{
		func(a, b *declared) bool { return a.claim == b.claim },
		func(a, b *declared) bool { return a.sameCalls(b) && a.Per == b.Per },
		func(a, b *declared) bool { return a.sameCalls(b) && a.Count > 0 && b.Count > 0 },
		(*declared).sameCalls,
		func(a, b *declared) bool { return a.overlaps(b) && a.Per == b.Per },
	} {
		for i := range l.limits {
			d := &l.limits[i]
			at := slices.IndexFunc(free, func(old declared) bool { return like(d, &old) })
			if heirs&d.bit != 0 || at < 0 {
				continue
			}
			span := d.window.span
			d.use, heirs = free[at].use, heirs|d.bit
			if d.Count > 0 {
				d.window.span = span // Otherwise an attempt of the old table may still need it.
			}
			free = slices.Delete(free, at, at+1)
		}
	}
}

func (d *declared) sameCalls(other *declared) bool {
	return d.Key == other.Key && d.Weighted == other.Weighted && slices.Equal(d.Methods, other.Methods)
}

func (d *declared) overlaps(other *declared) bool {
	shared := func(method string) bool { return slices.Contains(other.Methods, method) }
	return d.Key == other.Key && d.Weighted == other.Weighted &&
		(len(d.Methods) == 0 || len(other.Methods) == 0 || slices.ContainsFunc(d.Methods, shared))
}
