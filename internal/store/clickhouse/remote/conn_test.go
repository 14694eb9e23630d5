package remote

import (
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
)

func TestErrorsSayNothingOfTheCredentials(t *testing.T) {
	address, err := ParseAddress("clickhouse://reader:runs@db/runs", variables())
	if err != nil {
		t.Fatal(err)
	}
	for want, exception := range map[string]*ch.Exception{
		"the user lacks a privilege. It takes the grant SELECT ON runs.records": {
			Code: CodeAccessDenied, Message: "reader: Not enough privileges. It takes the grant SELECT ON runs.records",
		},
		"it refuses the user or the password; give them in the URL, or set STEPLENS_STORE_USER and STEPLENS_STORE_PASSWORD": {
			Code: codeAuthenticationFailed, Message: "reader: Authentication failed",
		},
		"Table runs.notes does not exist": {Code: proto.ErrUnknownTable, Message: "Table runs.notes does not exist"},
	} {
		if got := (&Conn{Address: address}).Explain(t.Context(), exception).Error(); got != "clickhouse://db:9000/runs: "+want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
