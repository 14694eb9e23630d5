package foldersql

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/steplens/steplens/internal/record"
)

// plain turns one of the driver's values into one that JSON can hold. The SQL type is known for whole columns only.
func plain(value any, sqlType string) any {
	switch v := value.(type) {
	case nil, bool, string, json.Number, int8, int16, int32, int64, uint8, uint16, uint32, uint64:
		return v
	case float32:
		return record.PlainFloat(record.Widen(v))
	case float64:
		return record.PlainFloat(v)
	case *big.Int:
		return json.Number(v.String())
	case duckdb.Decimal:
		return json.Number(v.String())
	case time.Time:
		return plainTime(v, sqlType)
	case duckdb.Interval:
		const day = 24 * 60 * 60
		return float64(int64(v.Months)*30+int64(v.Days))*day + float64(v.Micros)/1e6
	case []byte:
		if sqlType == "UUID" {
			return (*duckdb.UUID)(v).String()
		}
		return hex.EncodeToString(v)
	case duckdb.Union:
		return plain(v.Value, "")
	case []any:
		for i := range v {
			v[i] = plain(v[i], "")
		}
		return v
	case map[string]any:
		for key := range v {
			v[key] = plain(v[key], "")
		}
		return v
	case duckdb.OrderedMap:
		object, values := map[string]any{}, v.Values()
		for i, key := range v.Keys() {
			object[fmt.Sprint(plain(key, ""))] = plain(values[i], "")
		}
		return object
	}
	return fmt.Sprint(value)
}

func plainTime(t time.Time, sqlType string) string {
	switch sqlType {
	case "DATE":
		return t.Format(time.DateOnly)
	case "TIME", "TIMETZ":
		return t.Format("15:04:05.999999")
	}
	return t.UTC().Format(time.RFC3339Nano)
}
