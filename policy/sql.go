package policy

import (
	"reflect"

	"google.golang.org/grpc/codes"
)

// sqlStates is keyed by a whole SQLSTATE or by its class, which is the first two
// characters. The source is appendix A of PostgreSQL's manual.
var sqlStates = map[string]Failure{
	"08":    {Code: codes.Unavailable},
	"08007": inDoubt,
	"0A":    {Code: codes.Unimplemented, Answered: true},
	"21":    {Code: codes.InvalidArgument, Answered: true},
	"22":    {Code: codes.InvalidArgument, Answered: true},
	"23":    {Code: codes.FailedPrecondition, Answered: true},
	"23505": {Code: codes.AlreadyExists, Answered: true},
	"25006": {Code: codes.Unavailable, Answered: true}, // A primary has become a replica.
	"28":    {Code: codes.Unauthenticated, Answered: true},
	"3D":    {Code: codes.NotFound, Answered: true},
	"3F":    {Code: codes.NotFound, Answered: true},
	"40":    {Code: codes.Aborted, Answered: true, RolledBack: true},
	"40002": {Code: codes.FailedPrecondition, Answered: true},
	"40003": inDoubt,
	"42":    {Code: codes.InvalidArgument, Answered: true},
	"42501": {Code: codes.PermissionDenied, Answered: true},
	"44":    {Code: codes.FailedPrecondition, Answered: true},
	"53":    {Code: codes.Unavailable, Answered: true},
	"54":    {Code: codes.InvalidArgument, Answered: true},
	"55P03": {Code: codes.Aborted, Answered: true, RolledBack: true}, // A lock was not free.
	"57":    {Code: codes.Unavailable},
	"57014": {Code: codes.DeadlineExceeded, Answered: true},
	"P0":    {Code: codes.FailedPrecondition, Answered: true},
}

var inDoubt = Failure{
	Code: codes.Unknown, Final: true,
	Cause: "The database can't say whether the transaction committed", Advice: "Read the data to find out",
}

type sqlError interface{ SQLState() string }

func leavesDoubt(e sqlError) bool { return sqlStates[e.SQLState()] == inDoubt }

// readSQLShape knows an SQLSTATE as PostgreSQL's drivers and MySQL's give it. One
// that says too little, such as HY000, leaves the error of no known kind.
func (w *walk) readSQLShape(err error, fields reflect.Value) (known bool) {
	var state string
	if e, ok := err.(sqlError); ok {
		state = e.SQLState()
	} else if array, ok := as[[5]byte](field(fields, "SQLState")); ok {
		state = string(array[:])
	}
	if len(state) != 5 {
		return false
	}
	if w.Failure, known = sqlStates[state]; !known {
		w.Failure, known = sqlStates[state[:2]]
	}
	return known
}
