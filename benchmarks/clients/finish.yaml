task: din_finish
dataset_path: json
dataset_kwargs: {data_files: {test: benchmarks/clients/facts.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: start
doc_to_target: " {{ endings[0] }}"
generation_kwargs: {until: [".", ",", "\n"], do_sample: false, temperature: 0, max_gen_toks: 12}
metric_list: [{metric: exact_match}]
