package record

import (
	"fmt"

	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"
)

// Metric returns point i as the only point of its metric. It needs all the
// columns, and is for readers that want every field more than they want speed.
func (b *Block) Metric(i int) (*metricspb.Metric, error) {
	var scope metricspb.ScopeMetrics
	if err := proto.Unmarshal(b.scopeGroup([]byte(b.Envelope.At(i)), i, i+1), &scope); err != nil {
		return nil, fmt.Errorf("read a point of %q: %w", b.Name.At(i), err)
	}
	return scope.Metrics[0], nil
}

// LogSeverity reads the severity from one row of a log block's Detail column.
// The number is 0 if there is none. The text is the producer's, else the number's name.
func LogSeverity(detail []byte) (number int, text string) {
	const fieldSeverityNumber, fieldSeverityText = 2, 3
	number, text = int(int32(scalar(detail, fieldSeverityNumber))), string(field(detail, fieldSeverityText))
	if name, known := logspb.SeverityNumber_name[int32(number)]; text == "" && number != 0 && known {
		text = name[len("SEVERITY_NUMBER_"):]
	}
	return number, text
}
