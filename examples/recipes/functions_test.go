package recipes_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/examples/recipes"
)

type sqlState string

func (s sqlState) Error() string    { return "SQLSTATE " + string(s) }
func (s sqlState) SQLState() string { return string(s) }

// database is a driver whose first commit ends as it is told.
type database struct {
	driver.Conn
	firstCommit        error
	commits, rollbacks int
}

func (d *database) Connect(context.Context) (driver.Conn, error)                 { return d, nil }
func (d *database) Driver() driver.Driver                                        { return nil }
func (d *database) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) { return d, nil }
func (d *database) Close() error                                                 { return nil }
func (d *database) Rollback() error                                              { d.rollbacks++; return nil }

func (d *database) Commit() error {
	if d.commits++; d.commits == 1 {
		return d.firstCommit
	}
	return nil
}

func TestTransactionIsRedoneUnlessItMayHaveCommitted(t *testing.T) {
	for name, c := range map[string]struct {
		work, commit error
		runs         int
	}{
		"a deadlock":                  {work: sqlState("40P01"), runs: 2},
		"a lost connection":           {work: io.ErrUnexpectedEOF, runs: 2},
		"a duplicate key":             {work: sqlState("23505"), runs: 1},
		"a conflict at commit":        {commit: sqlState("40001"), runs: 2},
		"a connection lost at commit": {commit: io.ErrUnexpectedEOF, runs: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := &database{firstCommit: c.commit}
				db := sql.OpenDB(d)
				defer func() { require.NoError(t, db.Close()) }()
				runs := 0
				err := recipes.Transact(t.Context(), db, func(context.Context, *sql.Tx) error {
					if runs++; runs == 1 {
						return c.work
					}
					return nil
				})
				require.Equal(t, c.runs, runs)
				require.Equal(t, c.runs == 2, err == nil, err)
				require.Equal(t, runs, d.commits+d.rollbacks)
			})
		})
	}
}

func TestClassifierKeepsTheBody(t *testing.T) {
	for body, want := range map[string]int{`{"error":{"code":"insufficient_quota"}}`: 1, `{}`: 7} {
		synctest.Test(t, func(t *testing.T) {
			r, err := recipes.VendorRetrier()
			require.NoError(t, err)
			attempts := 0
			require.Error(t, r.Do(t.Context(), func(context.Context) error {
				attempts++
				return &recipes.VendorError{HTTP: 429, Payload: []byte(body)}
			}))
			require.Equal(t, want, attempts)
		})
	}
}
