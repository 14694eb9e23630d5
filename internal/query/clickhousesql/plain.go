package clickhousesql

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ClickHouse/clickhouse-go/v2/lib/chcol"

	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
)

var innerType = regexp.MustCompile(`^(?:(?:Nullable|LowCardinality)\()*([A-Za-z]+)`)

// secondsIn has the length of each unit of an interval, with a month of 30 days as on the embedded store.
var secondsIn = map[string]float64{
	"Nanosecond": 1e-9, "Microsecond": 1e-6, "Millisecond": 1e-3, "Second": 1, "Minute": 60, "Hour": 3600,
	"Day": 86400, "Week": 7 * 86400, "Month": 30 * 86400, "Quarter": 90 * 86400, "Year": 360 * 86400,
}

// plainColumn returns what turns a column's values into those that JSON can hold.
func plainColumn(name, sqlType string) func(any) any {
	var kind string
	if match := innerType.FindStringSubmatch(sqlType); match != nil {
		kind = match[1]
	}
	unit, isInterval := strings.CutPrefix(kind, "Interval")
	isJSON := isJSONColumn(name[strings.LastIndexByte(name, '.')+1:])
	return func(value any) any {
		value = plain(value)
		text, ok := value.(string)
		switch {
		case !ok:
		case kind == "Date":
			return text[:len(time.DateOnly)]
		case isInterval: // The driver writes "90 Seconds".
			count, _, _ := strings.Cut(text, " ")
			n, _ := strconv.ParseFloat(count, 64)
			return n * secondsIn[unit]
		case isJSON && strings.HasPrefix(text, "{"):
			return views.DecodeJSON(text)
		}
		return value
	}
}

// isJSONColumn goes by name, since these columns are Strings: ClickHouse's type JSON would split keys at their dots.
func isJSONColumn(name string) bool {
	for _, table := range views.All {
		for _, column := range table.Columns {
			if column.Name == name && column.Type == views.JSON {
				return true
			}
		}
	}
	return false
}

func plain(value any) any {
	v := reflect.ValueOf(value)
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	switch value := value.(type) {
	case bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64:
		return value
	case string:
		if !utf8.ValidString(value) {
			return hex.EncodeToString([]byte(value))
		}
		return value
	case float32:
		return record.PlainFloat(record.Widen(value))
	case float64:
		return record.PlainFloat(value)
	case big.Int:
		return json.Number(value.String())
	case time.Time:
		return value.UTC().Format(time.RFC3339Nano)
	case time.Duration:
		return value.Seconds()
	case chcol.Variant:
		return plain(value.Any())
	case chcol.JSON:
		return plain(value.NestedMap())
	}
	if v.Kind() == reflect.Pointer {
		return plain(v.Elem().Interface())
	}
	return plainComposite(v)
}

func plainComposite(v reflect.Value) any {
	switch value := v.Interface().(type) {
	case interface{ Coefficient() *big.Int }: // A decimal.
		return json.Number(fmt.Sprint(value))
	case fmt.Stringer:
		return value.String()
	}
	switch v.Kind() {
	case reflect.Slice, reflect.Array:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = plain(v.Index(i).Interface())
		}
		return items
	case reflect.Map:
		object := map[string]any{}
		for key, item := range v.Seq2() {
			object[fmt.Sprint(plain(key.Interface()))] = plain(item.Interface())
		}
		return object
	}
	return fmt.Sprint(v.Interface())
}
