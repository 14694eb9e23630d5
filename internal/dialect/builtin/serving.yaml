serving:
  request_id: [gen_ai.request.id, rid, gen_ai.response.id]
