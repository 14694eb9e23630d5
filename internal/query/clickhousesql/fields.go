package clickhousesql

import (
	"fmt"
	"math"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// These are the parameters and the arguments of a lambda over a span's attributes.
const (
	eachAttribute = "(key, kind, number, text)"
	allAttributes = "attributes.key, attributes.kind, attributes.number, attributes.text"
)

// Within such a lambda, these do what record.Value's Float, Text and True do.
var (
	valueNumber = fmt.Sprintf("multiIf(kind = %d, toFloat64(number), kind = %d, reinterpretAsFloat64(number), toFloat64OrDefault(trimBoth(text), nan))",
		record.Int, record.Double)
	valueText = fmt.Sprintf("multiIf(kind = %d, toString(number), kind = %d, toString(reinterpretAsFloat64(number)), "+
		"kind = %d, if(number = 0, 'false', 'true'), text)",
		record.Int, record.Double, record.Bool)
	valueIsTrue = fmt.Sprintf("(kind IN (%d, %d) AND number != 0 OR kind = %d AND lower(text) = 'true')", record.Bool, record.Int, record.String)
)

// rankSQL is runs.RankIn as an expression over the table of records.
func rankSQL(d *dialect.Dialect) string {
	var choices []string
	for _, key := range d.Process.Rank {
		numbers := fmt.Sprintf("arrayMap(%s -> if(key = %s, %s, nan), %s)", eachAttribute, remote.Quote(key), valueNumber, allAttributes)
		choices = append(choices, fmt.Sprintf("arrayFirstOrNull(n -> n >= 0 AND n <= %d AND n = floor(n), %s)", math.MaxInt32, numbers))
	}
	return "toInt64(coalesce(" + strings.Join(choices, ", ") + "))"
}

// statusSQL is runs.SpanStatus as an expression over the table of records.
func statusSQL(names *dialect.Rollouts) string {
	isStatus := isOneOf("key", names.Status)
	for _, scope := range names.Scopes {
		isStatus += fmt.Sprintf(" OR %s AND match(name, %s)", isOneOf("key", scope.Status), remote.Quote(scope.Spans.Regexp()))
	}
	failed := anyAttribute(fmt.Sprintf("%s AND %s OR (%s) AND %s",
		isOneOf("key", names.Raised), valueIsTrue, isStatus, isOneOf("lower("+valueText+")", names.Statuses.Failed)))
	cancelled := anyAttribute(isOneOf("key", names.ErrorType) + " AND " + isOneOf(valueText, names.Statuses.Cancelled))
	return fmt.Sprintf("multiIf(status = %d OR %s AND NOT %s, 'error', status = %d, 'ok', 'unset')",
		record.StatusError, failed, cancelled, record.StatusOK)
}

func anyAttribute(condition string) string {
	return fmt.Sprintf("arrayExists(%s -> %s, %s)", eachAttribute, condition, allAttributes)
}

func isOneOf(expression string, texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = remote.Quote(text)
	}
	return fmt.Sprintf("has([%s], %s)", strings.Join(quoted, ", "), expression)
}
