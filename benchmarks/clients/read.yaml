task: din_read
dataset_path: json
dataset_kwargs: {data_files: {test: benchmarks/clients/facts.jsonl}}
test_split: test
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: "{{ start }} {{ endings[0] }}."
metric_list: [{metric: word_perplexity}, {metric: bits_per_byte}]
