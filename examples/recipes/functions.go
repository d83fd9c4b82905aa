package recipes

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// Transact runs work in a serializable transaction, and redoes it after a conflict or an outage.
func Transact(ctx context.Context, db *sql.DB, work func(context.Context, *sql.Tx) error) error {
	return retry.Do(ctx, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // After a commit it does nothing.
		if err = work(ctx, tx); err != nil {
			return err
		}
		if err = tx.Commit(); err != nil && !policy.FromError(err).RolledBack {
			return retry.Permanent(err) // It may have committed.
		}
		return err
	})
}

// VendorError stands for an SDK's error whose shape [retry.Do] does not know.
type VendorError struct {
	HTTP    int
	Headers http.Header
	Payload []byte
}

func (e *VendorError) Error() string { return http.StatusText(e.HTTP) }

// VendorRetrier reads a [VendorError] as the response that it came from.
func VendorRetrier() (*retry.Retrier, error) {
	return retry.New(retry.Config{Classify: func(f policy.Failure) policy.Failure {
		if e, ok := errors.AsType[*VendorError](f.Err); ok && f.Unrecognized {
			known := policy.FromHTTP(e.HTTP, e.Headers, e.Payload, time.Now())
			known.Err = f.Err
			return known
		}
		return f
	}})
}
