package web

import (
	"strings"

	"github.com/steplens/steplens/internal/query/search"
	"github.com/steplens/steplens/internal/report/picture"
)

var orders = []string{"asc", "desc"}

func (v *viewerRoutes) metrics(c *call) (any, error) {
	query := search.MetricQuery{Text: c.text("text"), Width: c.pixels("width", picture.DefaultWidth)}
	query.Offset, query.Limit = c.page()
	scope, err := v.scope(c)
	if err != nil {
		return nil, err
	}
	return scope.Metrics(c, query)
}

func (v *viewerRoutes) logs(c *call) (any, error) {
	query := search.LogQuery{
		Rank: c.integer("rank"), Severity: c.choice("severity", search.Severities), Text: c.text("text"), NewestFirst: c.choice("order", orders) == "desc",
	}
	query.Offset, query.Limit = c.page()
	scope, err := v.scope(c)
	if err != nil {
		return nil, err
	}
	return scope.Logs(c, query)
}

func (v *viewerRoutes) trace(c *call) (any, error) {
	query := search.TraceQuery{
		ID: strings.TrimSpace(c.text("id")), At: c.instant("at"), Rank: c.integer("rank"), Span: c.text("span"), LogSender: c.text("log_sender"),
	}
	if seconds := c.number("seconds"); seconds != nil {
		query.Seconds = *seconds
	}
	if query.ID == "" && query.At.IsZero() {
		c.refuse("id", "the id of a trace, a rollout or a request")
	}
	scope, err := v.scope(c)
	if err != nil {
		return nil, err
	}
	return scope.Trace(c, query)
}

func (v *viewerRoutes) span(c *call) (any, error) {
	query := search.SpanQuery{Trace: c.text("trace"), Span: c.text("span"), Sender: c.text("sender"), At: c.instant("at")}
	scope, err := v.scope(c)
	if err != nil {
		return nil, err
	}
	return scope.Span(c, query)
}

func (v *viewerRoutes) search(c *call) (any, error) {
	terms, err := search.ParseSearch(c.text("text"))
	if err != nil {
		return nil, badParameter(err.Error())
	}
	scope, err := v.scope(c)
	if err != nil {
		return nil, err
	}
	return scope.Search(c, terms)
}
