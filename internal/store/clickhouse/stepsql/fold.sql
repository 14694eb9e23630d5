{{- /*
This carries out the contract of steps.Folder. The spans of a window become arrays, whose tree is found
without a stack: counting starts and ends gives each span's depth, and in order of depth the children of one
span after another lie side by side. The tree is then checked, and where counting has misled, the window is
loose. A code is a name's index in the plan, over four bits that tell its class.
*/ -}}
WITH
spans AS (
	SELECT process, start_unix_nano AS start, time AS end,
		transform(name, (SELECT names FROM words), (SELECT codes FROM words), toUInt16(0)) AS code,
{{- if .DeviceKeys}}
		multiIf(
{{- range .DeviceKeys}}
			indexOf(attributes.key, (SELECT device_keys[{{.}}] FROM words)) AS at{{.}} > 0, at{{.}},
{{- end}} 0) AS at,
		attributes.kind[at] AS kind,
		multiIf(kind = {{.Double}}, reinterpretAsFloat64(attributes.number[at]), kind = {{.Int}}, toFloat64(attributes.number[at]), -1) AS seconds,
		toFloat32(multiIf(kind = {{.String}}, -2, seconds BETWEEN 0 AND {{.LongestDeviceSeconds}}, seconds, -1)) AS device
{{- else}}
		toFloat32(-1) AS device
{{- end}}
	FROM {{.From}} AND time >= {{.EndsFrom}} AND time < {{.EndsBefore}} AND timed
{{- if .Truncated}} AND NOT hasAny(attributes.key, (SELECT truncated_keys FROM words)){{end}}
),
gathered AS (
	SELECT cell, count() AS size,
		groupArray({{.MostSpans}})(start) AS starts, groupArray({{.MostSpans}})(end) AS ends,
		groupArray({{.MostSpans}})(code) AS codes, groupArray({{.MostSpans}})(device) AS devices
	FROM spans ASOF JOIN windows ON spans.process = windows.process AND spans.start >= windows.origin
	WHERE code != 0
	GROUP BY cell
),
{{- /* From here on times count from the window's start. Ends are negated in tuples that are to be sorted. */}}
ordered AS (
	SELECT cell, origin, step_end, row_end, bound, size > {{.MostSpans}} OR arrayMin(devices) = -2 AS refused,
		arraySort(arrayMap((s, e, c, d) -> (s - origin, origin - e, if(c = step AND s = origin AND e - s = step_end, toUInt16({{.TheStep}}), c), d),
			starts, ends, codes, devices)) AS every,
		arrayMap((s, c) -> s >= row_end OR bitAnd(c, 3) = {{.Background}}, every.1, every.3) AS is_aside,
		arrayFilter((x, a) -> a, every, is_aside) AS aside,
		arrayPushFront(arrayFilter((x, a) -> NOT a, every, is_aside), (toInt64(0), -row_end, toUInt16(0), toFloat32(-1))) AS tree,
		arrayAll((s, e, a) -> -e <= if(s < step_end AND NOT a, step_end, bound), every.1, every.2, is_aside)
			AND arrayMax(devices) * 1e9 <= {{.LongestWindow}} AS bounded
	FROM gathered JOIN windows USING cell
),
{{- /*
Kernels on two streams often overlap a little. So for counting, spans that end together close when the next one starts,
if that outlasts them. At one instant, closes (0) come before starts (1), and spans of no length (2) last.
*/}}
deepened AS (
	SELECT cell, origin, step_end, row_end, refused, bounded, aside,
		tree.1 AS starts, arrayMap(e -> -e, tree.2) AS ends, tree.3 AS codes, tree.4 AS devices,
		arrayShiftLeft(ends, 1) AS next_ends,
		arrayReverseFill((x, e, next) -> e != next,
			arrayMap((e, next, s) -> if(next > e, least(e, s), e), ends, next_ends, arrayShiftLeft(starts, 1)), ends, next_ends) AS closes,
		arrayMap(x -> toInt8(bitAnd(x, 3)), arraySort(arrayConcat(
			arrayMap((s, e) -> s * 4 + 1 + (s = e), starts, ends),
			arrayMap(e -> e * 4, arrayFilter((e, s) -> e > s, closes, starts))))) AS events,
		arrayFilter((level, x) -> x > 0,
			arrayMap((open, x) -> open + (x = 2), arrayCumSum(x -> (x = 1) - (x = 0), events), events), events) AS depths
	FROM ordered
),
{{- /* The sum that cannot go below zero is how far the latest end of any wait for data lies beyond data_ends. */}}
layered AS (
	SELECT cell, origin, row_end, refused, aside,
		arrayMap((s, e, c) -> if(bitAnd(c, 3) = {{.Data}}, e - intDiv(e - s, 10), 0), starts, ends, codes) AS data_ends,
		bounded AND codes[2] = {{.TheStep}} AND NOT arrayExists((s, c, e, beyond) -> bitAnd(c, 3) = {{.Pass}} AND s < e + beyond,
			starts, codes, data_ends, arrayCumSumNonNegative(x -> -x, arrayDifference(data_ends))) AS usual,
		arrayFill((f, d) -> d <= 2, arrayMap((s, e) -> s >= step_end AND e > 0, starts, data_ends), depths) AS fetched,
		arrayReverse(arrayEnumerateUniq(arrayReverse(arrayMap((c, f) -> toUInt16(bitOr(c, f * 8)), codes, fetched)))) AS from_last,
		arrayMap(rise -> rise > 0, arrayDifference(depths)) AS is_first,
		arraySort((x, place) -> place,
			arrayZip(starts, ends, codes, devices, arrayMap((f, n) -> toUInt8(f * 2 + (n > 1)), fetched, from_last), is_first, arrayShiftLeft(is_first, 1)),
			arrayMap((d, i) -> d * {{.MostSpans}} * 2 + i, depths, arrayEnumerate(depths))) AS layers
	FROM deepened
),
{{- /* A child is its start, end, code, the time that it covers, and the gap since its sibling. Parents come first in members. */}}
families AS (
	SELECT cell, origin, row_end, refused,
		arrayZip(layers.1, layers.2, layers.3, layers.4, layers.5) AS nodes,
		arrayFilter((x, p) -> p, nodes, layers.7) AS parents,
		arrayPopFront(arraySplit((x, f) -> f,
			arrayMap((s, e, c, d, f, before) -> (s, e, c,
				if(d >= 0 AND c != {{.TheStep}}, toInt64(toFloat64(d) * 1e9), e - if(f, s, greatest(s, before))), if(f, 0, s - before)),
				layers.1, layers.2, layers.3, layers.4, layers.6, arrayShiftRight(layers.2, 1)), layers.6)) AS broods,
		usual AND arrayAll((e, inner) -> arrayMax(inner) <= e, parents.2, broods.2) AS plain,
		arrayConcat(parents, arrayFilter((x, p) -> NOT p, nodes, layers.7),
			arrayMap(x -> (x.1, -x.2, x.3, x.4, toUInt8({{.Aside}})), aside)) AS members
	FROM layered
),
measured AS (
	SELECT intDiv(cell, {{.SheetRows}}) AS sheet, toUInt8(cell % {{.SheetRows}}) AS row, origin,
		member.1 AS start, member.2 AS end, member.3 AS code, member.4 AS device,
		toUInt8(multiIf(refused, {{.Refused}}, plain, member.5, {{.Loose}})) AS part,
		if(device >= 0, toInt64(toFloat64(device) * 1e9), end - start) AS duration,
		greatest(0, duration - arraySum(children.4)) AS self,
		children.3 AS child_codes,
		empty(children) AS childless,
		if(part >= {{.LastFetched}}, row_end, 0) AS began,
		if(childless, end, (children.1)[1]) AS head_end,
		if(childless, 0, head_end - start) AS head,
		arrayMax(children.5) AS middle,
		multiIf(childless, end, middle = 0, (children.2)[1], (children.1)[indexOf(children.5, middle)]) AS middle_end,
		end - if(childless, start, (children.2)[-1]) AS tail
	FROM families ARRAY JOIN members AS member, arrayResize(broods, length(members)) AS children
)
SELECT toUInt32(sheet), code, part, count(),
	arrayResize(sumResample(0, {{.SheetRows}}, 1)(self, row), if(part < {{.Aside}}, max(row) + 1, 0)),
	[sum(head), sum(head_end - began), sum(middle), sum(middle_end - began), sum(tail), sum(end - began)],
	groupUniqArrayArray(child_codes), max(device) >= 0, groupArrayIf(row, code = 0),
	sum(duration), max(duration),
	groupArrayIf(duration, part < {{.Loose}} AND code > {{.TheStep}} AND bitAnd(code, {{.Binned}}) = 0),
{{- if .AnyBinned}}
	(sumMapIf([toUInt32(bitShiftRight(reinterpretAsUInt64(duration / 1e9), {{.BucketShift}}))], [toUInt64(1)],
		part < {{.Loose}} AND bitAnd(code, {{.Binned}}) > 0) AS histogram).1, CAST(histogram.2, 'Array(UInt32)'),
{{- else}}
	emptyArrayUInt32() AS buckets, emptyArrayUInt32() AS counts,
{{- end}}
	groupArrayIf(origin + start, part = {{.Loose}}), groupArrayIf(origin + end, part = {{.Loose}}), groupArrayIf(device, part = {{.Loose}})
FROM measured
GROUP BY sheet, code, part
